"""Arguments that are nearly right either work, or fail only their own call and say what to write."""

import enum

import numpy as np
import pytest

import trionode
from tests.support.sessions import open_session


class Word(str, enum.Enum):  # noqa: UP042 - unlike a StrEnum's, its str() is not its value
    MODEL = "model"


async def test_a_name_may_be_any_kind_of_str(session, there):
    name, node, empty = np.array(["weights", "there", ""])
    await session.push(await session.put(1, name=name), node)
    await session.put(2, name=Word.MODEL)
    assert await session.get(name) == await there.get("weights") == 1
    assert [(type(info.name), info.name) for info in await session.ls(empty)] == [
        (str, "model"),
        (str, "weights"),
    ]


async def test_so_may_the_names_of_resources_and_methods():
    gpu, method = np.array(["gpu", "upper"])
    async with open_session("mapped client", workers=1, resources={gpu: 1}) as client:
        actor = await client.start_actor(str, "a", resources={gpu: 1})
        assert await client.get(await client.submit(getattr(actor, method))) == "A"


async def test_a_prefix_that_is_no_text_does_not_cost_the_link(session):
    with pytest.raises(TypeError, match="a prefix is a str, not NoneType"):
        await session.ls(None)
    assert await session.ls() == []


async def test_a_functions_own_keyword_is_pointed_to_kwargs(session):
    for method in session.submit, session.map, session.start_actor:
        with pytest.raises(TypeError, match=r"no option 'base'.* kwargs={'base': \.\.\.}.* on, resources"):
            await method(int, "ff", base=16, name="parse")
    with pytest.raises(trionode.UnschedulableError):  # So the call itself is right.
        await session.submit(fn=dict, kwargs={"base": 16}, name="parse")
