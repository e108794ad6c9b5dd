"""`extender policy-schema`."""

import click

from extender._cli.options import plugin_option
from extender._cli.terminal import print_json


@click.command()
@plugin_option
def policy_schema(plugins: tuple[str, ...]) -> None:
    """Print a JSON Schema of the policy, for editors."""
    from extender._cli.loading import registry_with
    from extender._cli.schema import schema_of

    print_json(schema_of(registry_with(plugins)))
