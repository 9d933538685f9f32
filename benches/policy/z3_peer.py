"""Decides files of policy pairs with Z3, and prints each answer with the solver's CPU time.

A pair is one query: a string for the action, the resource and each key, a regular expression
for each glob, reals for numbers, dates and addresses, and a few optional values for a set.
"""

import ipaddress
import json
import re
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import z3  # type: ignore[import-untyped, import-not-found, unused-ignore]

TIMEOUT_MS = 3000
IPV6_OFFSET = 2**32
PIECE = re.compile(r"\$\{[^}]*\}|.", re.DOTALL)
STRINGS = z3.ReSort(z3.StringSort())
ANY_CHARACTER = z3.AllChar(STRINGS)
IN_FIELD = z3.Diff(ANY_CHARACTER, z3.Re(":"))


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def conditions(statement: Any) -> Iterator[tuple[str, str, list[str]]]:
    for operator, keys in statement.get("Condition", {}).items():
        for key, values in keys.items():
            yield operator, key.lower(), [text(value) for value in listed(values)]


def seconds(date: str) -> str:
    if date.isdigit():
        return date
    instant = datetime.fromisoformat(date)
    return str(instant.replace(tzinfo=instant.tzinfo or UTC).timestamp())


class Encoding:
    def __init__(self, policies: list[Any]) -> None:
        statements = [s for policy in policies for s in listed(policy["Statement"])]
        # A set needs no more members than there are conditions to tell apart.
        self.sets: dict[str, int] = {}
        for statement in statements:
            for operator, key, _ in conditions(statement):
                if operator.startswith("For"):
                    self.sets[key] = self.sets.get(key, 0) + 1
        self.facts: list[Any] = []
        self.has_variables = False

    def allows(self, policy: Any) -> Any:
        self.has_variables = policy.get("Version") == "2012-10-17"
        statements = listed(policy["Statement"])
        allow, deny = (
            z3.Or([self.applies(s) for s in statements if s["Effect"] == effect])
            for effect in ("Allow", "Deny")
        )
        return z3.And(allow, z3.Not(deny))

    def applies(self, statement: Any) -> Any:
        tests = [self.condition(*condition) for condition in conditions(statement)]
        for name in ("Action", "Resource"):
            entries = listed(statement.get(name) or statement["Not" + name])
            if name == "Action":
                entries = [entry.lower() for entry in entries]
            matches = z3.Or([self.glob(z3.String(name), e, "Like") for e in entries])
            tests.append(matches if name in statement else z3.Not(matches))
        return z3.And(tests)

    def condition(self, operator: str, key: str, entries: list[str]) -> Any:
        members = [f"{key}#{index}" for index in range(self.sets.get(key, 1))]
        absent = z3.Not(z3.Or([z3.Bool(f"has {member}") for member in members]))
        if operator == "Null":
            return z3.Or([absent == (entry == "true") for entry in entries])
        prefix, _, name = operator.rpartition(":")
        negated = "Not" in name
        base = name.replace("Not", "").removesuffix("IfExists")
        every = prefix == "ForAllValues" or (not prefix and negated)
        results = []
        for member in members:
            matches = z3.Or([self.compare(base, member, entry) for entry in entries])
            passes = z3.Not(matches) if negated else matches
            combine = z3.Implies if every else z3.And
            results.append(combine(z3.Bool(f"has {member}"), passes))
        holds = z3.And(results) if every else z3.Or(results)
        return z3.Or(absent, holds) if name.endswith("IfExists") else holds

    def compare(self, operator: str, member: str, entry: str) -> Any:
        if operator == "Bool":
            return z3.Bool(member) == (entry == "true")
        if operator == "IpAddress":
            network = ipaddress.ip_network(entry, strict=False)
            first = int(network[0]) + (IPV6_OFFSET if network.version == 6 else 0)
            address = z3.Int(member)
            self.facts.append(z3.And(address >= 0, address < IPV6_OFFSET + 2**128))
            return z3.And(address >= first, address < first + network.num_addresses)
        if operator.startswith(("Numeric", "Date")):
            value = z3.Real(member)
            bound = z3.RealVal(seconds(entry) if "Date" in operator else entry)
            relations = {
                "Less": value < bound,
                "Greater": value > bound,
                "Equals": value == bound,
            }
            return z3.Or([test for word, test in relations.items() if word in operator])
        return self.glob(z3.String(member), entry, operator)

    def glob(self, value: Any, pattern: str, operator: str) -> Any:
        is_arn = operator.startswith("Arn")
        has_wildcards = is_arn or operator.endswith("Like")
        pieces = PIECE.findall(pattern) if self.has_variables else list(pattern)
        is_open = pattern.startswith("arn:") and not pattern.endswith("*")
        if is_arn or (operator == "Like" and is_open):
            pieces += [":", "*"] * (5 - pieces.count(":"))
        parts, needs, run = [], [], ""
        for index, piece in enumerate(pieces):
            in_field = is_arn and pieces[:index].count(":") < 5
            one = IN_FIELD if in_field else ANY_CHARACTER
            if piece in ("${*}", "${?}", "${$}"):
                part = z3.Re(piece[2])
            elif len(piece) > 1:
                key, _, default = piece[2:-1].partition(",")
                member = f"{key.strip().lower()}#0"
                given, present = z3.String(member), z3.Bool(f"has {member}")
                fallback = z3.StringVal(default.strip().strip("'"))
                part = z3.Re(z3.If(present, given, fallback) if default else given)
                needs += [] if default else [present]
            elif has_wildcards and piece in "*?":
                part = z3.Star(one) if piece == "*" else one
            elif operator.endswith("IgnoreCase"):
                part = z3.Union(z3.Re(piece.lower()), z3.Re(piece.upper()))
            else:
                run += piece
                continue
            parts += [z3.Re(run), part] if run else [part]
            run = ""
        if not parts:
            return value == z3.StringVal(run)
        return z3.And(z3.InRe(value, z3.Concat([*parts, z3.Re(run)])), *needs)


def decide(pair: Any) -> dict[str, Any]:
    encoding = Encoding([pair["candidate"], pair["reference"]])
    candidate = encoding.allows(pair["candidate"])
    reference = encoding.allows(pair["reference"])
    solver = z3.Solver()
    solver.set(timeout=TIMEOUT_MS)
    solver.add(candidate, z3.Not(reference) if pair["mode"] == "within" else reference)
    solver.add(encoding.facts)
    started = time.process_time()
    result = solver.check()
    return {
        "holds": None if result == z3.unknown else result == z3.unsat,
        "seconds": time.process_time() - started,
    }


def main() -> None:
    lines = [
        line for name in sys.argv[1:] for line in Path(name).read_text().splitlines()
    ]
    pairs = [json.loads(line) for line in lines]
    json.dump([decide(p) for p in pairs if not p.get("needs_catalogue")], sys.stdout)


if __name__ == "__main__":
    main()
