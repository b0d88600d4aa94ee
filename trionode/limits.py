"""Every bound, with its reason. Past one, a caller gets ``LimitError`` and a peer loses its link.

Read them as ``limits.NAME`` at the point of use, so that tests can scale them down.
"""

KiB = 1 << 10
MiB = 1 << 20
GiB = 1 << 30
TiB = 1 << 40

# Formats. Changing these changes the wire protocol and the data directory. Peers also enforce some of the
# limits further down, and tests/test_formats.py lists those.

BLOCK_BYTES = MiB  # one checksum and one chunk; smaller is slower, larger delays control frames
SMALL_BYTES = 64 * KiB  # below this, a copy costs less than a lease, and objects travel in batches
META_BYTES = KiB  # a descriptor's recipe for its value; keeps a page of descriptors near one frame

# Connections.

HANDSHAKE_FRAME_BYTES = 4 * KiB  # all that a stranger can make us allocate
CONTROL_FRAME_BYTES = MiB  # a longer message is cut into several frames
MESSAGE_BYTES = 32 * MiB  # holds a task with the most refs allowed
BUSY_BYTES = 4 * MiB  # a link's questions that are not yet read, or its unsent messages; callers wait beyond
CALLS_AHEAD = 512  # likewise, in questions; with small values for answers, far below BACKLOG_BYTES
WORKING_BYTES = 32 * MiB  # of one client's puts, and of its gets, between a store and the link; others wait
OPEN_CALLS_BYTES = GiB  # for the calls of one link that wait for something, at 4 KiB each and their length
BACKLOG_BYTES = 256 * MiB  # unsent control messages of one link; past this the other side is not reading
PAGE_ITEMS = 1000  # long lists go in pages, so that none stalls the event loop
PAGE_BYTES = MiB  # a page of names ends here too, since metadata and kept versions make some large
DIAL_TIMEOUT_S = 5.0  # enough for two lost SYNs
HANDSHAKE_TIMEOUT_S = 10.0  # ends connections that never authenticate
PENDING_HANDSHAKES = 128  # the oldest is dropped, so idle strangers cannot keep a peer out
SECRET_MIN_BYTES = 16  # one recorded handshake allows guessing offline
PEERS = 256  # a full mesh: idle traffic grows with the square
CLIENTS = 1024  # a descriptor and a read buffer each

# Silence.

HEARTBEAT_S = 1.0  # at most a tenth of peer_timeout
SUSPECT_S = 5.0  # then a peer is skipped for names, placement and relaying; at most half of peer_timeout
HOLD_S = 600.0  # a cut-off node keeps its refs this long
FORGET_S = 86_400.0  # a silent server is listed and dialled this long; a transient node only for HOLD_S
ABSENCE_S = 2_592_000.0  # a `forget` is told to nodes that were away, and its address not dialled, this long
RECONNECT_S = 30.0  # a call with reconnect=True waits so long for its host, which covers a restart
REDIAL_MAX_S = 5.0  # the longest pause between dials, and so the time to notice a healed network

# Objects and names.

OBJECT_BYTES = TiB  # its table of checksums, 8 MiB, stays in memory
NAMES = 1_000_000  # every node has all of them in memory
NAME_BYTES = 1024
KEPT_VERSIONS = 100  # of one name; each change of the name tells every node of them all
METADATA_BYTES = 4 * KiB  # of one version; every node has it in memory
NODE_NAME_BYTES = 128  # it is in every descriptor
FOLDER_ENTRIES = 1_000_000  # the listing is read whole
PATH_WRITES = 32  # `get_path` calls that a session serves at once; each holds descriptors, and others wait
OUTLINES = 256  # a session remembers the parsed heads of so many objects, for `contents` and parts
OUTLINE_BYTES = 8 * MiB  # of those heads; parsed, they take about ten times as much
PLAIN_DEPTH = 64  # deeper data goes by pickle, so decoding never exhausts the stack

# Transfers.

WINDOW_BYTES = 32 * MiB  # room reserved ahead for one holder's large objects; covers 50 ms at 5 Gbit/s
SMALL_WINDOW_BYTES = 4 * MiB  # the same for small objects
DISK_WINDOW_BLOCKS = 12  # blocks between socket and disk, shared by all transfers beyond one each
RELAY_BYTES = MiB  # below this, the extra hops cost more than the origin's extra copies
SMALL_SWARM = 9  # up to this many receivers are all dealt new blocks by the holder, and swap with each other
SWARM_SEATS = 4  # among more, the receivers that are dealt to at a time
SWARM_NEIGHBOURS = 3  # and the others that each gets blocks from: with more, each hop takes longer
MORE_HOLDERS = 5  # beside the first, the holders that one download draws on
PATCHES_KEPT = 8  # of one name; a node that is further behind gets whole blocks
PATCH_THREADS = 4  # for copies in memory, and as many for those on disk; more would crowd out puts and gets
BLOCK_CACHE_BYTES = 64 * MiB  # of the blocks that reads have brought to a node, or to a client elsewhere
RECENT_NAMES = 64  # replaced ones, told to a peer as it links, so that a push which waited for it is a patch
BASE_SETTLE_S = 2.0  # a cached version is saved once it has lasted this long: rapid ones cost no writes
BASE_SAVING_S = 5.0  # for saving cached copies as a node closes; init systems wait longer
QUEUED_PUSHES = 2_000_000  # callers wait beyond
RETRY_MAX_S = 60.0  # the longest pause before a repair, or a write to a failing disk, is tried again
DISK_PATIENCE_MIN_S = 3.0  # however short peer_timeout is: a healthy but busy disk can take this long
IDLE_MEMORY_S = 5.0  # freed memory stays warm this long, because fresh pages cost more than a copy
HEAP_TRIM_S = 15.0  # `trionode run` gives back its free heap this often; that takes milliseconds
NEXT_VERSION_S = 120.0  # after a name is replaced, enough of it stays warm this long for the next version

# Tasks.

QUEUED_TASKS = 1_000_000  # callers wait beyond
BURST_SUBMITS = 32  # a blocking session waits for its host's answer to so many in a row, and then goes ahead
AHEAD_TASKS = 1000  # that a session has submitted without an answer; covers 50 ms of a fast submitter
TASK_REFS = 100_000  # their descriptors travel in one message
TASK_RETURNS = 10_000  # likewise
LISTED_FAILURES = 100  # an owner remembers this many of its failed tasks
CODE_BYTES = 100 * MiB  # of code=; the submitter keeps it in memory, and a node unpacks it for each session
CODE_ENTRIES = 50_000  # its files and folders; listing this many takes a few seconds
ENV_BYTES = 64 * KiB  # of env=, which travels with each task
LINEAGE_BYTES = 256 * MiB  # the oldest is dropped, and those results can no longer be rebuilt
WORKER_TIDY_S = 1.0  # an idle worker then collects its garbage; any sooner would delay a task that follows
SPARE_WORKERS = 4  # idle ones beyond a node's `workers`, or that many if more; they let sessions take turns
SPARE_WORKERS_SHARE = 0.25  # of the available memory, for all of those
SPARE_WORKER_S = 300.0  # then one ends, and its session loads again what it had cached
LEND_AFTER_S = 0.01  # a task that has waited so long lends out its cpu; a get of what is there takes less
WAITING_TASKS = 128  # on a node, that wait for other tasks; each keeps two processes and a client
WAITING_TASKS_PER_WORKER = 8  # the limit is this for each of a node's `workers`, if that is more
AVOID_NODE_S = 30.0  # a session then tries again a node that could not set up one of its tasks
