"""The command that serves the web console."""

import sys
from contextlib import suppress
from typing import Annotated

from typer import Option

from inms.errors import import_extra
from inms_apps.cli.common import JsonOption, PathOption, open_pool
from inms_apps.cli.output import print_json, say


def ui(
    path: PathOption = None,
    port: Annotated[
        int | None,
        Option(min=0, max=65_535, metavar="N", help="By default 8642, or any free port if that is taken."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """See and steer the pool in a web console.

    It listens on 127.0.0.1 only. Whoever has the address that it prints, with its token, can read and change
    the whole pool.
    """
    for module in ("fastapi", "jinja2", "python_multipart", "uvicorn"):
        import_extra(module, "ui")
    from inms.admin import has_ledger
    from inms.settings import pool_settings
    from inms_apps.console.server import Console

    if path is None and not has_ledger(pool_settings(None)):
        # The console may be opened before the first agent has run. This is the pool that agents would make.
        open_pool(None, create=True).close()
    # A correction needs no judge, and the pairs that wait for one are left to their writers.
    with open_pool(path, judge="none") as pool:
        console = Console(pool, port)
        if as_json:
            print_json({"address": console.address})
        else:
            say(f"The console is at {console.address}")
        sys.stdout.flush()
        say("Press Ctrl-C to stop it.", err=True)
        with suppress(KeyboardInterrupt):
            console.serve()
