"""`lionet serve`: a classifier behind HTTP."""

from lionet._host import system
from lionet._http import server
from lionet._inference.opening import ModelFlags
from lionet._inference.predictor import open_predictor

PORT = 9999  # SINGA's


def serve(flags: ModelFlags, *, host: str, port: int, top: int, max_upload: int) -> None:
    """Answer requests until a signal comes."""
    server.require_extra("lionet serve")
    from lionet._tools.serve.routes import create_app

    with server.listen(host, port) as listener:  # first, since a port that is taken should not wait for a compilation
        predictor = open_predictor(flags)
        system.return_freed_memory()  # or the budgets for uploads and pixels would not bound the process
        running = server.create_server(create_app(predictor, top=top, max_upload=max_upload))
        print(f"serving {predictor.name} on {server.url_of(listener)}", flush=True)
        running.run([listener])
