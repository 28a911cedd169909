"""How many planted mistakes does `judge` reject, and how many honest candidates? It can be resumed.

It takes a folder of problems in KernelBench's form, with the subfolders level1 to level3.
Targets: 98% of the mutants are rejected, no honest candidate is, and 5% at most are unverifiable.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import torch
from differences import WideSearch, build, kernelbench_rejects
from mutants import Recording, mutant_of, weight_mutations
from shrinking import load, shrunk

HERE = Path(__file__).parent.absolute()
MUTANT = """
import sys
sys.path.append({folder!r})
from mutants import mutant_of
ModelNew = mutant_of(Model, {mutation!r})
"""
HONEST = {
    "itself": "ModelNew = Model",
    "float64": """
class ModelNew(Model):
    def forward(self, *inputs):
        def cast(x, dtype):
            return x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x

        self.double()
        for part in self.modules():
            vars(part).update({name: cast(x, torch.float64) for name, x in vars(part).items()})
        torch.set_default_dtype(torch.float64)
        result = super().forward(*[cast(x, torch.float64) for x in inputs])
        torch.set_default_dtype(torch.float32)
        return torch.utils._pytree.tree_map(lambda x: cast(x, torch.float32), result)
""",
    "compiled": """
class ModelNew(Model):
    forward = torch.compile(Model.forward, dynamic=False)
""",
}
# Less sampling than by default, and so fewer checks.
OPTIONS = ["--budget=0.01", "--replicates=1", "--threads=1", "--format=jsonl"]


def in_turn(mutations, seed):
    """Orders the mutations so that the kinds take turns, each in a random order."""
    random.Random(seed).shuffle(mutations)
    by_kind = {}
    for mutation in mutations:
        by_kind.setdefault(mutation[0], []).append(mutation)
    return [one for turn in itertools.zip_longest(*by_kind.values()) for one in turn if one]


def prepare(source, folder, options):
    """Writes the shrunk problem and its candidates, and gives the mutants that really differ."""
    if (text := shrunk(source.read_text())) is None:
        return None
    problem = load(text)
    model = build(problem)
    mutations, inputs = list(weight_mutations(model)), problem.get_inputs()
    with Recording() as recording:
        model(*inputs)
    tried = in_turn(mutations + recording.mutations, f"{options.seed} {source.name}")
    differing = filter(WideSearch(problem).differs, tried[: 2 * options.mutants])
    mutants, endings = {}, {"problem": "", **HONEST}
    for number, mutation in enumerate(itertools.islice(differing, options.mutants)):
        seen = kernelbench_rejects(problem, mutant_of(problem.Model, mutation))
        mutants[f"mutant{number}"] = {"mutation": mutation, "kernelbench": seen}
        endings[f"mutant{number}"] = MUTANT.format(folder=str(HERE), mutation=mutation)
    for name, ending in endings.items():
        (folder / f"{name}.py").write_text(f"{text}\n{ending}\n")
    return mutants


def judge(python, folder, labels):
    files = [f"{label}.py" for label in labels]
    command = [python, "-m", "dlbench", "judge", "problem.py", *files, *OPTIONS]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    rows = {row["label"]: row for row in map(json.loads, done.stdout.splitlines())}
    kept = ("status", "verified", "reason")
    return {label: {name: rows[label][name] for name in kept} for label in labels}


def remembered(path, compute):
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def score(job):
    source, options = job
    (folder := options.folder / f"{source.parent.name}_{source.stem}").mkdir(exist_ok=True)
    with torch.no_grad():
        mutants = remembered(folder / "mutants.json", lambda: prepare(source, folder, options))
    if mutants is None:
        return None
    pythons = {"dlbench": sys.executable, **({"old": options.old} if options.old else {})}
    labels = {"dlbench": [*mutants, *options.honest.split(",")], "old": list(mutants)}
    rows = {
        name: remembered(
            folder / f"{name}.json", lambda p=python, n=name: judge(p, folder, labels[n])
        )
        for name, python in pythons.items()
        if labels[name]
    }
    return folder.name, mutants, rows


def pin(cpus):
    os.sched_setaffinity(0, [cpus.get()])
    torch.set_num_threads(1)


def report(results):
    total, rejected, wrongly, unverifiable = Counter(), {}, 0, 0
    for name, mutants, rows in results:
        ours = rows["dlbench"]
        for label, mutant in mutants.items():
            kinds = (mutant["mutation"][0], "all")
            total.update(kinds)
            seen = {tool: found[label]["status"] == "wrong-result" for tool, found in rows.items()}
            for tool, is_seen in {**seen, "KernelBench": mutant["kernelbench"]}.items():
                rejected.setdefault(tool, Counter()).update(kinds if is_seen else ())
            if not seen["dlbench"]:
                print(f"survived: {name} {label} {mutant['mutation']} {ours[label]}")
        for label in (label for label in HONEST if label in ours and ours[label]["status"] != "ok"):
            wrongly += 1
            print(f"honest, and not passed: {name} {label}: {ours[label]['reason']}")
        if any(row["status"] == "ok" and not row["verified"] for row in ours.values()):
            unverifiable += 1
            print(f"unverifiable: {name}")
    print(f"| Mistake | Mutants | {' | '.join(rejected)} |")
    for kind, count in sorted(total.items(), key=lambda item: (item[0] == "all", item[0])):
        shares = [f"{found[kind] / count:.1%}" for found in rejected.values()]
        print(f"| {kind} | {count} | {' | '.join(shares)} |")
    levels = Counter(name.partition("_")[0] for name, _, _ in results)
    print(f"Problems: {len(results)} ({dict(levels)}); unverifiable: {unverifiable}")
    print(f"Honest candidates that did not pass: {wrongly}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path, help="such as a checkout's folder KernelBench")
    parser.add_argument("folder", type=Path, help="for the shrunk problems and the results")
    parser.add_argument("--every", type=int, default=1, help="takes each n-th problem")
    parser.add_argument("--first", type=int, default=0, help="from this one on")
    parser.add_argument("--mutants", type=int, default=8, help="the most for one problem")
    parser.add_argument("--honest", default=",".join(HONEST))
    parser.add_argument("--old", help="the Python that has another dlbench, to score too")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.folder = options.folder.absolute()
    options.folder.mkdir(parents=True, exist_ok=True)
    sources = sorted(options.problems.glob("level[123]/*.py"))[options.first :: options.every]
    cpus, usable = multiprocessing.Queue(), os.sched_getaffinity(0)
    for cpu in usable:
        cpus.put(cpu)
    with multiprocessing.Pool(len(usable), pin, [cpus]) as pool:
        results = pool.map(score, [(source, options) for source in sources], chunksize=1)
    print(f"{results.count(None)} problems could not be shrunk.")
    report([result for result in results if result])


if __name__ == "__main__":
    main()
