"""The commands whose callback takes a session.

The shell gives them its own session. On the command line, ``connection.as_client`` opens one for each.
"""

from .command_classes import Command
from .commands.contents import contents
from .commands.forget import forget
from .commands.get import get
from .commands.history import history
from .commands.inbox import inbox
from .commands.ls import ls
from .commands.peers import peers
from .commands.push import push
from .commands.put import put
from .commands.rm import rm
from .commands.rollback import rollback
from .commands.stat import stat
from .commands.stats import stats
from .commands.stop import stop
from .commands.tasks import tasks
from .commands.top import top
from .commands.watch import watch

# Help lists them in this order.
COMMANDS: list[Command] = [
    put,
    get,
    push,
    ls,
    stat,
    contents,
    history,
    rollback,
    rm,
    watch,
    inbox,
    peers,
    tasks,
    stats,
    top,
    stop,
    forget,
]
