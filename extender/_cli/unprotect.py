"""`extender unprotect`, which takes back what scale-down protection has written on pods."""

from pathlib import Path

import click

from extender._cli.options import kubeconfig_option, namespaced_name


@click.command()
@kubeconfig_option
@click.option(
    "--placeholders",
    type=namespaced_name,
    metavar="NAMESPACE/LEASE",
    help="Also delete the placeholder pods that this binder Lease's holders left in NAMESPACE.",
)
def unprotect(kubeconfig: Path | None, placeholders: tuple[str, str] | None) -> None:
    """Remove the extender's marks against scale-down from all pods.

    Marks that a pod's author has set stay. Stop the extender first, or it marks the pods again.
    """
    import asyncio

    from extender._kube.client import connect
    from extender._kube.credentials import CredentialsError
    from extender._kube.errors import ApiError
    from extender._scheduling.room.unmarking import delete_placeholders, remove_all_marks

    async def run() -> tuple[int, list[str]]:
        async with connect(kubeconfig) as client:
            if placeholders:
                click.echo(
                    f"Deleted placeholders: {await delete_placeholders(client, *placeholders)}."
                )
            return await remove_all_marks(client)

    try:
        count, failures = asyncio.run(run())
    except (ApiError, CredentialsError) as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"Removed the marks from {count} pod{'s' * (count != 1)}.")
    if failures:
        raise click.ClickException(f"{len(failures)} kept theirs, such as {failures[0]}")
