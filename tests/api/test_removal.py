"""``delete`` and ``drop``, as each kind of session offers them."""

import pytest

import trionode


async def test_delete_takes_one_or_many_and_drop_undoes_a_push(session):
    for name in "abcdefg":
        await session.put(name, name=name)
    await session.delete("a")
    await session.delete(name="b")
    await session.delete(name for name in "cc")
    await session.delete(names=[])
    with pytest.raises(trionode.ObjectNotFoundError, match=r"named 'a' or 'b'.*the rest are removed"):
        await session.delete(["a", "d", "b", "e"])
    with pytest.raises(trionode.ConfigError, match="empty"):
        await session.delete(["f", ""])
    for wrong in {}, {"names": "f", "name": "g"}, {"names": b"f"}, {"names": ["f", 1]}, {"name": ["f"]}:
        with pytest.raises(TypeError):
            await session.delete(**wrong)
    assert [info.name for info in await session.ls()] == ["f", "g"]

    ref = await session.lookup("g")
    await session.push(["f", ref], "there")
    with pytest.raises(trionode.ObjectNotFoundError):
        await session.drop(["f", "missing"], "there")
    with pytest.raises(trionode.PeerUnreachableError, match="no node is named 'nobody'"):
        await session.drop("f", ["there", "nobody"])
    with pytest.raises(TypeError):
        await session.drop(["f", 1], "there")
    assert {info.holders for info in await session.ls()} == {("here", "there")}
    await session.drop(iter(["f", ref]), iter(["there"]))
    assert {info.holders for info in await session.ls()} == {("here",)}
