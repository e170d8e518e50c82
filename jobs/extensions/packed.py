"""Inputs that were pushed with `--pack`: the script sees the original tree, on the node's own disk."""

from collections.abc import Iterator
from functools import partial

from jobs.conventions import PACK
from jobs.extensions import node
from jobs.extensions.editing import section, variables
from jobs.extensions.facts import Facts
from jobs.nested import dig
from jobs.problems import InputError, Problem
from jobs.spec.model import Spec
from jobs.spec.placeholders import PLACEHOLDER, paste
from jobs.spec.units import Unit


def check(spec: Spec, facts: Facts) -> Iterator[Problem]:
    for unit in spec.units():
        for name in _packs(unit, facts) if unit.command is None else ():
            cause = f"input {name!r} is packed, and a registered component cannot unpack it"
            yield Problem(cause, "use the component's file, or push without --pack", spec.locate(*unit.keys))


def unpack(unit: Unit, facts: Facts, setup: str) -> tuple[str, str]:
    """Point the unit's command and `setup` at unpacked trees. Returns the bash that makes them, and `setup`."""
    script, body = "", unit.scope.body
    for name, pack in _packs(unit, facts).items():
        # Only a live submit gets here, so offline commands never load the storage code.
        from jobs.data.packing import unpack_script

        mount, tree = f"${{{{inputs.{name}}}}}", f"AZURE_ML_INPUT_{name}"
        optional = dig(body, "inputs", name, "optional")
        script += node.run_unpack(tree, f'$[["{mount}"]]' if optional else f'"{mount}"', unpack_script(pack))
        body["command"], setup = (_redirect(text, name, tree) for text in (body["command"], setup))
        for variable, value in variables(unit).items():
            if f"inputs.{name}" in PLACEHOLDER.findall(value):
                script += f'export {variable}="${{{variable}//"$gpuyard_{tree}"/${tree}}}"\n'
    return script, setup


def point_at_versions(spec: Spec, facts: Facts) -> None:
    """So that a later push changes nothing for this job or its retries."""
    for scope in spec.scopes():
        for name, item in (scope.job.get("inputs") or {}).items():
            if isinstance(item, dict) and (resolved := facts.inputs.get(item.get("path", ""))):
                # A download would fetch the shards of every version.
                item |= {"path": resolved.uri} | ({"type": "uri_folder", "mode": "ro_mount"} if resolved.pack else {})
                if resolved.pack and scope.parent is None:
                    section(scope.job, "properties")[PACK + name] = f"packs/{resolved.pack}/"


def _packs(unit: Unit, facts: Facts) -> dict[str, str]:
    found = {
        name: facts.inputs.get(item.get("path", "")) for name, item in unit.inputs.items() if isinstance(item, dict)
    }
    return {name: resolved.pack for name, resolved in found.items() if resolved and resolved.pack}


def _redirect(text: str, name: str, variable: str) -> str:
    redirected = paste(text, f"inputs.{name}", partial(_expansion, variable))
    if redirected is None:
        cause = f"packed input {name!r} is named in a quoted here-document, where its folder cannot be put"
        raise InputError(cause, f"read the variable {variable} there")
    return redirected


def _expansion(variable: str, inside: tuple[str, ...]) -> str | None:
    """The variable's value as one word, at a place where these quotes are open."""
    bare, top = f"${{{variable}}}", inside[-1] if inside else ""
    return {"<<'": None, "<<": bare, '"': bare, "'": f"'\"{bare}\"'", "$'": f"'\"{bare}\"$'"}.get(top, f'"{bare}"')
