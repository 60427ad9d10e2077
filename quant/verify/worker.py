"""The process in which other makers' code runs. `child.py` starts it, and sends it calls."""

import faulthandler
import os
import pickle
import sys
from pathlib import Path
from typing import BinaryIO


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    home = Path.cwd()
    while requests.read(1):
        seconds, folder, environment = pickle.load(requests)
        # This watchdog needs neither the interpreter's lock nor a parent that is still alive.
        faulthandler.dump_traceback_later(seconds, exit=True)
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder or home)
        function, arguments = pickle.load(requests)
        try:
            reply = function(*arguments), None
        except Exception as error:  # each runtime has types of its own, which may not pickle
            reply = None, (isinstance(error, ImportError), str(error) or type(error).__name__)
        os.chdir(home)
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(reply, replies)
        replies.flush()
        del arguments, reply


if __name__ == "__main__":
    private = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a runtime prints must not get among the replies
    serve(sys.stdin.buffer, private)
