"""Running a function in a process that can be killed, without paying for a new interpreter."""

import os
import traceback

from pipeline.errors import PipelineError


def fork(function):
    """The child's pid. It exits as the command would, and with 70 after a traceback."""
    if pid := os.fork():
        return pid
    code = 0
    try:
        function()
    except PipelineError as error:
        code = error.exit_code
    except BaseException:
        traceback.print_exc()
        code = 70
    os._exit(code)


def wait(pid):
    """The exit code, or minus the signal."""
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
