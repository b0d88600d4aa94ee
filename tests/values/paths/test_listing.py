"""The listing of a folder, in today's layout and the first release's."""

import pytest

from tests.delta.support import Source
from trionode.delta import Recipe
from trionode.delta.hints import PartPairs
from trionode.errors import CorruptObjectError
from trionode.values import PathWriter, decode
from trionode.values.paths import listing
from trionode.values.paths.listing import DIRECTORY, FILE, LINK, FolderEntry

# The first release wrote these.
RELEASED_META = bytes.fromhex("5400000000000000")
RELEASED = bytes.fromhex(
    "0000000000000000000500656d707479010200000000000000030072756e020000000000000000030073756200020000"
    "000000000008007375622f646174610200000000000000000a007375622f686f6c6c6f7723216869"
)

ENTRIES = [
    FolderEntry(b"a", FILE, 0o600, 1),
    FolderEntry(b"d", DIRECTORY, 0o1755),
    FolderEntry(b"d/again", FILE, target=b"a"),
    FolderEntry(b"d/b", FILE, 0o755, 2),
    FolderEntry(b"d/up", LINK, target=b"../a"),
    FolderEntry(b"latest", LINK, target=b"./d/"),
    FolderEntry(b"through", LINK, target=b"latest/up"),
    FolderEntry(b"absolute", LINK, target=b"/a"),
    FolderEntry(b"outside", LINK, target=b"../a"),
    FolderEntry(b"dangling", LINK, target=b"gone"),
    FolderEntry(b"below a file", LINK, target=b"a/../a"),
    FolderEntry(b"loop", LINK, target=b"loop"),
]


def test_what_the_first_release_stored_opens(tmp_path):
    assert decode("folder", RELEASED_META, RELEASED) == {"empty": b"", "run": b"#!", "sub/data": b"hi"}
    for name, kind, meta, data in ("out", "folder", RELEASED_META, RELEASED), ("run", "file", b"\1", b"#!"):
        writer = PathWriter(kind, meta, len(data), tmp_path / name, replace=False)
        writer.write(data)
        writer.commit()
    assert (tmp_path / "out/sub/data").read_bytes() == b"hi"
    assert (tmp_path / "out/sub/hollow").is_dir()
    modes = [(tmp_path / name).stat().st_mode & 0o700 for name in ("run", "out/run", "out/empty", "out")]
    assert modes == [0o700, 0o700, 0o600, 0o700]


def test_the_layout_is_pinned():
    meta, head = listing.pack(ENTRIES[:3] + ENTRIES[4:5], 0o750)
    assert meta == bytes.fromhex("4e00000000000000 e801")
    assert head == bytes.fromhex(
        "00 8001 0100000000000000 0100 0000 61"
        "01 ed03 0000000000000000 0100 0000 64"
        "03 0000 0000000000000000 0700 0100 642f616761696e 61"
        "02 0000 0000000000000000 0400 0400 642f7570 2e2e2f61"
    )


def test_the_listing_alone_says_where_each_file_is():
    meta, head = listing.pack(ENTRIES)
    entries = listing.parse(meta, len(head) + 3, head)
    files = [(entry.path, entry.offset - len(head), entry.size) for entry in entries if entry.type == FILE]
    assert files == [(b"a", 0, 1), (b"d/again", 0, 1), (b"d/b", 1, 2)]
    assert listing.pack(entries) == (meta, head)


@pytest.mark.parametrize("copy", [False, True])
def test_get_gives_every_name_that_leads_to_a_file_inside(copy):
    meta, head = listing.pack(ENTRIES)
    files = decode("folder", meta, head + b"abb", copy=copy)
    assert files == {"a": b"a", "d/again": b"a", "d/b": b"bb", "d/up": b"a", "through": b"a"}
    if copy:
        files["a"][0] = 0
        assert files["d/again"] == files["d/up"] == b"a"


@pytest.mark.parametrize(
    "entry",
    [
        FolderEntry(b"latest/x", FILE),
        FolderEntry(b"x", FILE, 0o4755),
        FolderEntry(b"x", DIRECTORY, 0o2755),
        FolderEntry(b"x", DIRECTORY, target=b"d"),
        FolderEntry(b"x", LINK),
        FolderEntry(b"x", LINK, target=b"a\0"),
        FolderEntry(b"x", 9, target=b"a"),
        *(FolderEntry(b"x", FILE, target=target) for target in (b"../a", b"/a", b"d", b"d/up", b"x")),
    ],
)
def test_a_bad_entry_is_refused(entry):
    meta, head = listing.pack([*ENTRIES, entry])
    with pytest.raises(CorruptObjectError, match="bad entry"):
        listing.parse(meta, len(head) + 3, head)


def test_patches_pair_files_by_path_between_the_layouts():
    meta, head = listing.pack([FolderEntry(b"run", FILE, 0o755, 2), FolderEntry(b"z", FILE, target=b"run")])
    old = Source(RELEASED, Recipe("folder", RELEASED_META))
    new = Source(head + b"#!", Recipe("folder", meta))
    pairs = PartPairs(old, old.recipe, new, new.recipe)
    assert pairs.hints(len(head), new.size) == [(len(head), new.size, (RELEASED.index(b"#!") - len(head),))]
