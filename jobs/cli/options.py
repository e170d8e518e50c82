"""Options that several commands share."""

import click

stack_option = click.option(
    "--stack",
    "-s",
    envvar="GPUYARD_STACK",
    metavar="STACK",
    help="A stack name, `local`, a file of stack outputs or a workspace's ARM id. Default: GPUYARD_STACK.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a key of the spec, as in inputs.lr=0.1."
)
name_option = click.option("--name", "-n", help="The job's name. Default: the spec's, or a new one.")


def example(*lines: str) -> str:
    """A command's `epilog`."""
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)
