"""Rewrites the signatures at the end of api.md from the package."""

import inspect
import re
from pathlib import Path

import deap_conls as dc

PAGE, HEADING = Path(__file__).with_name("api.md"), "## Every name with its arguments\n"


def entry(name, member):
    signature = inspect.signature(member)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    arguments = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    arguments = arguments.replace(repr(dc.SymbolicRegressor().functions), "FUNCTIONS")
    arguments = re.sub(r"<function (\w+) at \w+>", r"\1", arguments)
    purpose = " ".join((member.__doc__ or "").strip().split("\n\n")[0].split())
    return f"- `{name}{arguments}`" + f"  \n  {purpose}" * bool(purpose)


def reference():
    lines = [HEADING, f"`FUNCTIONS` stands for `{dc.SymbolicRegressor().functions}`.\n"]
    for name in sorted(dc.__all__, key=str.lower):
        member = getattr(dc, name)
        if inspect.ismodule(member):
            lines += [
                entry(f"{name}.{inner}", getattr(member, inner))
                for inner in member.__all__
                if inner != "Problem"
            ]
            continue
        if not callable(member):  # a table, such as `forms`, has no signature
            continue
        lines += [entry(name, member)] * (name not in ("Model", "Front"))
        own = list(vars(member)) if inspect.isclass(member) else []
        if name == "Model":
            own.insert(own.index("predict_interval"), "predict")
        methods = [
            m
            for m in own
            if m[0] != "_" and not m.startswith("set_") and inspect.isroutine(getattr(member, m))
        ]
        lines += [entry(f"{name}.{method}", getattr(member, method)) for method in methods]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + reference())
