"""extender demo"""

import signal

import click

from extender._cli.options import require_sandbox


@click.command()
@click.option("--keep", is_flag=True, help="Leave the cluster up to play with, until Ctrl-C.")
def demo(keep: bool) -> None:
    """Watch the extender at work on a throwaway control plane.

    Needs Linux and the extra "sandbox". The first run downloads Kubernetes from conda-forge.
    """
    require_sandbox()
    from extender.sandbox import SandboxError
    from extender.sandbox._demo import run_demo

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run_demo(keep=keep)
    except (SandboxError, TimeoutError) as error:
        raise click.ClickException(str(error)) from error
