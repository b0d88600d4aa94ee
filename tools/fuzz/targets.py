"""Each target by its name: the function that takes an input, and the one that gives inputs to start from."""

from . import disk, folders, names, patches, queries, text, values, wire

TARGETS = {
    "frames": (wire.frame, wire.frame_samples),
    "messages": (wire.message, wire.message_samples),
    "handshake": (wire.handshake, wire.handshake_samples),
    "block-sets": (wire.block_sets, wire.block_set_samples),
    "values": (values.value, values.value_samples),
    "long-values": (values.long_value, values.long_value_samples),
    "tensors": (values.tensor, values.tensor_samples),
    "parts": (values.part, values.part_samples),
    "folders": (folders.folder, folders.folder_samples),
    "code": (folders.code, folders.folder_samples),
    "patches": (patches.patch, patches.patch_samples),
    "patch-hints": (patches.hints, values.part_samples),
    "metadata": (names.metadata, names.metadata_samples),
    "records": (disk.record, disk.record_samples),
    "block-tables": (disk.block_table, disk.block_table_samples),
    "index": (disk.index, disk.index_samples),
    "marker": (disk.marker, disk.marker_samples),
    "absences": (disk.absences, disk.absence_samples),
    "addresses": (text.address, text.address_samples),
    "arguments": (text.argument, text.argument_samples),
    "shell": (text.shell_line, text.shell_line_samples),
    "gitignore": (text.gitignore, text.pattern_samples),
    "excludes": (text.excludes, text.pattern_samples),
    "previews": (text.preview, text.preview_samples),
    "stacks": (text.stacks, text.stack_samples),
    "urls": (queries.url, queries.url_samples),
    "http": (queries.http, queries.http_samples),
}
