"""What a task logs is handled by its submitter's ``logging``."""

import logging
import os

import pytest

from tests.tasks.support import run


def talk():
    for level in logging.DEBUG, logging.INFO, logging.WARNING:
        for name in "job", "job.part":
            logging.getLogger(name).log(level, "%s at %d", name, level)
    return logging.getLogger("job").getEffectiveLevel()


def heard(caplog):
    messages = [record.getMessage() for record in caplog.records if record.name.startswith("job")]
    caplog.clear()
    return [message.removeprefix("[task 'talk' on node 'farm'] ") for message in messages]


@pytest.fixture
def part():
    yield logging.getLogger("job.part")
    logging.getLogger("job.part").setLevel(logging.NOTSET)


async def test_records_arrive_at_the_levels_that_the_submitter_has_at_submit(farm_client, caplog, part):
    assert await run(farm_client, talk) == logging.WARNING
    assert heard(caplog) == ["job at 30", "job.part at 30"]
    part.setLevel(logging.DEBUG)
    assert await run(farm_client, talk) == logging.WARNING
    assert heard(caplog) == ["job.part at 10", "job.part at 20", "job at 30", "job.part at 30"]
    part.setLevel(logging.ERROR)
    with caplog.at_level(logging.INFO):
        assert await run(farm_client, talk) == logging.INFO
    assert heard(caplog) == ["job at 20", "job at 30"]


async def test_a_record_keeps_its_place_its_traceback_and_its_extras(driver, caplog, capfd):
    def fail():
        try:
            int("many")
        except ValueError:
            logging.exception("100%% of %r \udc80", "it", extra={"step": 7, "shape": (1, 2)})
        return os.getpid()

    pid = await run(driver, fail, name="shard 3")
    (record,) = [record for record in caplog.records if record.name == "root"]
    assert record.getMessage() == "[task 'shard 3' on node 'farm'] 100% of 'it' \\udc80"
    assert (record.levelname, record.funcName, record.pathname) == ("ERROR", "fail", __file__)
    assert (record.process, record.step, record.shape) == (pid, 7, "(1, 2)")
    assert "ValueError: invalid literal" in logging.Formatter().format(record)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("surplus", ["", "!"])
async def test_the_texts_of_a_record_are_cut_only_past_the_limit(farm_client, caplog, surplus):
    def log(text):
        logging.getLogger("job").warning(text, extra={"detail": text})

    longest = "é" * 99_999 + "."
    await run(farm_client, log, longest + surplus)
    (record,) = [record for record in caplog.records if record.name == "job"]
    assert record.getMessage().partition("] ")[2] == record.detail == longest


async def test_a_task_may_set_up_logging_for_itself(driver, caplog, capfd, tmp_path):
    def configure():
        logging.basicConfig(filename=tmp_path / "log", level=logging.INFO, format="%(message)s")
        logging.getLogger("job").info("to the file")
        logging.basicConfig(force=True, format="%(message)s")
        logging.getLogger("job").warning("only once")

    await run(driver, configure)
    assert (tmp_path / "log").read_text() == "to the file\n"
    assert (capfd.readouterr().err, heard(caplog)) == ("only once\n", [])


async def test_a_tasks_threads_and_children_can_log(driver, caplog, capfd):
    def spread():
        from concurrent.futures import ThreadPoolExecutor

        log = logging.getLogger("job")
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(log.warning, [letter * 90_000 for letter in "abcdefgh"]))
        if not (child := os.fork()):
            log.warning("from a child")
            os._exit(0)
        os.waitpid(child, 0)

    await run(driver, spread)
    assert sorted(text.partition("] ")[2] for text in heard(caplog)) == [c * 90_000 for c in "abcdefgh"]
    assert "[task 'spread'] from a child\n" in capfd.readouterr().err
