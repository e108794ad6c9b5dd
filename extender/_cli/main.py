"""The command group. Each command imports its heavy libraries itself, so that all start quickly."""

import sys

import click

from extender._cli.check import check
from extender._cli.check_hami import check_hami
from extender._cli.demo import demo
from extender._cli.explain import explain
from extender._cli.policy_schema import policy_schema
from extender._cli.scheduler_config import scheduler_config
from extender._cli.serve import serve
from extender._cli.simulate import simulate
from extender._cli.status import status
from extender._cli.unprotect import unprotect
from extender._model.text import printable


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="kube-extender")
def extender() -> None:
    """A Kubernetes scheduler extender for placement rules that kube-scheduler lacks."""


for command in serve, demo, status, explain, check, simulate, unprotect:
    extender.add_command(command)
extender.add_command(check_hami, "check-hami")
extender.add_command(policy_schema, "policy-schema")
extender.add_command(scheduler_config, "scheduler-config")


def main() -> None:
    try:
        sys.exit(extender(prog_name="extender", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:  # one line, where click would add the usage
        for line in f"Error: {error.format_message()}".split("\n"):
            click.echo(printable(line), err=True)
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)
