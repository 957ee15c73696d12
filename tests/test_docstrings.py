"""The reference is built from the docstrings, so they must explain every public argument and attribute."""

import inspect
import pkgutil
import re
from functools import cached_property
from typing import NoReturn

import pytest
from helpers import ROOT

REFERENCE = re.findall(r"(?m)^   ~?([\w.]+)$", (ROOT / "docs" / "api.md").read_text())
CLASS_TEMPLATE = (ROOT / "docs" / "site" / "templates" / "autosummary" / "class.rst").read_text()
HIDDEN_MEMBERS = re.findall(r"\w+", re.search(r":exclude-members:(.*)", CLASS_TEMPLATE)[1])


def explained_in(section, docstring):
    """The names that head an entry with some text, such as "loss, sigma", in a section of a numpydoc docstring."""
    body = re.search(rf"(?ms)^{section}\n-+\n(.*?)(?=^\w+\n-+$|\Z)", docstring or "")
    headings = re.findall(r"(?m)^(\S.*)\n    \S", body[1]) if body else []
    return {name.strip(" *") for heading in headings for name in heading.partition(":")[0].split(",")}


def own_members(owner):
    """Those that the reference shows, without the ones that DEAP and scikit-learn describe."""
    ours = [base for base in reversed(owner.__mro__) if base.__module__.startswith("deap_conls")]
    members = {name: member for base in ours for name, member in vars(base).items()}
    return {name: m for name, m in members.items() if name[0] != "_" and name not in HIDDEN_MEMBERS}


def faults_of_call(name, function, docstring):
    if not docstring:
        return [f"{name} has no docstring"]
    if inspect.signature(function).return_annotation is NoReturn:  # it only refuses, whatever it is given
        return []
    arguments = inspect.signature(function).parameters.keys() - {"self"}
    explained = explained_in("Parameters", docstring)
    return [
        *(f"{name} does not explain {argument}" for argument in sorted(arguments - explained)),
        *(f"{name} explains {other}, which it does not take" for other in sorted(explained - arguments)),
    ]


def faults_of_class(name, owner):
    # Users get these from other calls, so the arguments of their constructors are private.
    is_result = name in ("Model", "Front") or name.count(".") > 1
    faults = faults_of_call(
        name, (lambda: None) if is_result else owner, inspect.cleandoc(owner.__doc__ or "")
    )
    attributes = set().union(*(explained_in("Attributes", inspect.getdoc(base)) for base in owner.__mro__))
    for inner, member in own_members(owner).items():
        if isinstance(member, property | cached_property):
            if not (member.__doc__ or inner in attributes):
                faults.append(f"{name} does not explain the attribute {inner}")
        elif inspect.isroutine(method := getattr(owner, inner)):
            faults += faults_of_call(f"{name}.{inner}", method, inspect.getdoc(method))
    return faults


@pytest.mark.parametrize("name", [name for name in REFERENCE if name != "forms"])
def test_a_public_name_explains_its_arguments_and_attributes(name):
    public = pkgutil.resolve_name(f"deap_conls.{name}")
    if inspect.isclass(public):
        assert faults_of_class(name, public) == []
    elif inspect.isfunction(public):
        assert faults_of_call(name, public, inspect.getdoc(public)) == []
    else:  # a protected function, which must not show the docstring of its class
        assert name in vars(public).get("__doc__", "")


def test_an_argument_that_is_only_mentioned_is_not_explained():
    docstring = "Uses `b`.\n\nParameters\n----------\na, d : int, optional\n    Beside b.\nc\n\nReturns\n-------\nb\n    Text."
    assert faults_of_call("f", lambda a, b, c: None, docstring) == [
        "f does not explain b",
        "f does not explain c",
        "f explains d, which it does not take",
    ]
