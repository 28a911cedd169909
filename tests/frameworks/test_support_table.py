"""The docs' table against the list that the conformance tests hold each framework to."""

import itertools
import re

from dlbench.conformance.cases import TYPICAL
from dlbench.conformance.support import lacks, lacks_model
from dlbench.frameworks.catalogue import framework_names
from dlbench.frameworks.model import Task
from dlbench.specs.settings import KernelJob, WorkerSetup
from dlbench.workloads.model.cases import choose_model
from tests.running import ROOT


def word(name, column):
    if column in TYPICAL:
        specs = [own for own in TYPICAL[column] if getattr(own, "variant", column) == column]
        if column == "conv":
            specs = [*specs, specs[0]._replace(dilation=(2, 2))]
        cases = itertools.product(specs, [KernelJob(), KernelJob(backward=True)])
        lacking = [lacks(name, column, spec, job, WorkerSetup()) for spec, job in cases]
    else:
        network = choose_model(column).network
        lacking = [
            lacks_model(name, network, Task(2, mode), WorkerSetup()) for mode in (True, False)
        ]
    return "no" if all(lacking) else "partly" if any(lacking) else "yes"


def test_the_table_says_what_the_conformance_tests_require():
    section = (ROOT / "docs/frameworks.md").read_text().split("## Support")[1]
    lines = re.search(r"(^\|.*\n)+", section, re.M)[0].splitlines()
    heads, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines)
    assert heads[1:] == ["gemm", "conv", "batchnorm", "rnn", "fcn5", "alexnet", "resnet", "lstm"]
    assert rows == [[name, *(word(name, head) for head in heads[1:])] for name in framework_names()]
