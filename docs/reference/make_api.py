"""Prepare the pages of the Python API for mkdocstrings, which renders the docstrings.

A page lists each public name on a line such as `::: layerclaims.patch`. The MkDocs hook here heads
that entry `lc.patch`, as a user writes it, and gives each member of a class an entry of its own.
The Griffe extension here writes out our type aliases, whose names mean nothing to a reader. Both
leave out the members that `INTERNAL` lists.
"""

import dataclasses
import functools
import inspect
import json
import re

import griffe

import layerclaims

ENTRY = re.compile(r"^::: layerclaims\.([\w.]+)$", re.MULTILINE)
# Users call these classes, although their docstrings list Attributes and not Parameters.
BUILT_BY_USERS = ("Chart", "Estimate", "Table")
CLEAR_ALIASES = ("Array",)  # These say more than their definitions do.
# What a user passes or gets, where the source names a type that the manual never explains.
SHOWN_AS = {"Numbers": "float | Array", "StudyDesign": "Study"}
# The reference leaves these members out, by the public class that would document them. They have no
# underscore because other modules of the package use them, but no user needs to.
BY_LAYER_HELPERS = {"by_layer", "explained"}
INTERNAL = {
    "Estimate": {
        "as_score",
        "from_percentiles",
        "interval_steps",
        "is_exact",
        "origins",
        "reaching",
        "rounding",
        "scenarios",
        "undefined",
        "widened",
    },
    "GeometryResult": BY_LAYER_HELPERS,
    "HiddenStates": {"column", "grouped"},
    "Model": {
        "array",
        "arrays",
        "fixture",
        "has",
        "inspection",
        "missing",
        "remarks",
        "restricted",
    },
    "ProbeResult": {*BY_LAYER_HELPERS, "scored"},
    "Study": {
        "changes_since_lock",
        "claims_unchanged_since",
        "code",
        "edits_since_lock",
        "history",
        "how_to_amend",
        "hub_name",
        "lock",
        "meaning",
        "pin",
        "pinned",
        "require",
        "tables_read",
        "test_files",
    },
}


def on_page_markdown(markdown, **_):
    return ENTRY.sub(lambda match: entries_for(match[1]), markdown)


def entries_for(name):
    """Write the Markdown for one public name, such as "patch" or "texts.probe"."""
    public_object = functools.reduce(getattr, name.split("."), layerclaims)
    heading = name if "." in name else f"lc.{name}"
    if not inspect.isclass(public_object):
        return directive(name, heading=heading, toc_label=heading)

    # A result is never built by hand, so its constructor would only confuse.
    is_built_by_users = "\nParameters\n" in inspect.getdoc(public_object) or name in BUILT_BY_USERS
    blocks = [
        directive(name, heading=heading, toc_label=heading, merge_init_into_class=is_built_by_users)
    ]
    inherited_links = {}
    for member, owner in members_of(public_object).items():
        if owner is public_object:
            path = f"{name}.{member}"
            blocks.append(directive(path, heading=path, toc_label=member, heading_level=3))
        else:
            link = f"[`{member}`][layerclaims.{owner.__name__}.{member}]"
            inherited_links.setdefault(owner.__name__, []).append(link)
    for base, links in inherited_links.items():
        blocks.insert(1, f"From [`{base}`][layerclaims.{base}] it inherits {', '.join(links)}.")
    return "\n\n".join(blocks)


def directive(name, **options):
    return f"::: layerclaims.{name}\n    options: {json.dumps(options)}"


def members_of(public_class):
    """Map each public method and property of a class to the public class that documents it.

    A private base class has no entry, so its members go to the public class that derives from it.
    """
    owners = {}
    owner = public_class
    for base in public_class.__mro__:
        if not base.__module__.startswith("layerclaims"):
            continue
        if base.__name__ in layerclaims.__all__:
            owner = base
        for name, member in vars(base).items():
            is_documented = isinstance(member, property) or inspect.isroutine(member)
            is_internal = name.startswith("_") or name in INTERNAL.get(owner.__name__, ())
            if is_documented and not is_internal:
                owners.setdefault(name, owner)
    return dict(sorted(owners.items()))


def hide_internal_fields(cls):
    """Leave a class's internal members out of its list of Attributes, and out of its signature."""
    internal = INTERNAL[cls.name]
    for name in internal:
        entry_with_description = rf"(?m)^{name}\n(    .*\n)+"
        cls.docstring.value = re.sub(entry_with_description, "", cls.docstring.value)
    constructor = cls["__init__"]
    constructor.parameters = without(constructor.parameters, internal)


def without(parameters, names):
    """Drop some parameters. Those after a gap become keywords, as their positions would mislead."""
    kept = []
    is_after_gap = False
    for parameter in parameters:
        if parameter.name in names:
            is_after_gap = True
            continue
        if is_after_gap:
            parameter.kind = griffe.ParameterKind.keyword_only
        kept.append(parameter)
    return griffe.Parameters(*kept)


class WriteOutAliases(griffe.Extension):
    """Show `Literal["last", "all"]` in a signature, where the source says `Over`."""

    def on_function(self, *, func, **_):
        for parameter in func.parameters:
            parameter.annotation = written_out(parameter.annotation, func.modules_collection)
        func.returns = written_out(func.returns, func.modules_collection)

    def on_attribute(self, *, attr, **_):
        attr.annotation = written_out(attr.annotation, attr.modules_collection)

    def on_class(self, *, cls, **_):
        if cls.name in BUILT_BY_USERS and cls.name in INTERNAL:
            hide_internal_fields(cls)


def written_out(annotation, modules):
    """Return a copy of an annotation, with each of our aliases replaced by what it stands for."""
    if isinstance(annotation, griffe.ExprName | griffe.ExprAttribute):
        if annotation.canonical_name in SHOWN_AS:
            return SHOWN_AS[annotation.canonical_name]
        definition = definition_of_alias(annotation, modules)
        return written_out(definition, modules) if definition else annotation
    if isinstance(annotation, griffe.ExprBinOp):
        left = written_out(annotation.left, modules)
        right = written_out(annotation.right, modules)
        return dataclasses.replace(annotation, left=left, right=right)
    if isinstance(annotation, griffe.ExprSubscript):
        if str(annotation.left) == "Annotated":  # The rest is for pydantic.
            return written_out(annotation.slice.elements[0], modules)
        return dataclasses.replace(annotation, slice=written_out(annotation.slice, modules))
    if isinstance(annotation, griffe.ExprTuple | griffe.ExprList):
        elements = [written_out(element, modules) for element in annotation.elements]
        return dataclasses.replace(annotation, elements=elements)
    return annotation


def definition_of_alias(name, modules):
    """Return the expression that a name stands for, or None unless it is a type alias of ours."""
    if not name.canonical_path.startswith("layerclaims.") or name.canonical_name in CLEAR_ALIASES:
        return None
    try:
        target = modules[name.canonical_path]
    except KeyError:
        return None
    is_alias = target.is_attribute and not isinstance(target.value, griffe.ExprCall)  # a TypeVar
    return target.value if is_alias else None
