"""How a search gains from more cores and from a cluster. Finished runs are kept, so it resumes.

python benchmarks/lanes.py [cores cluster memory projection]     (needs an idle machine, and under 8 minutes)
python benchmarks/lanes.py operon --data-dir DIR                 (needs an idle machine, and 2 minutes)
python benchmarks/lanes.py quality --data-dir DIR [--lanes 1 8] [--evaluations 480000] [--sets fronts deep]
"""

import argparse
import json
import math
import os
import threading
import time
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import cloudpickle
import numpy as np
import pandas as pd
import psutil
from fronts import SIZES, TABLES, front_of, least_errors
from race_scoring import recovers
from race_tasks import law_rows, laws, table_rows
from waiting import in_a_new_process, measured, seconds_of

import deap_conls as dc
from deap_conls.search import searching
from deap_conls.search.lanes import exchange, marks
from deap_conls.search.lanes.lane import Lane
from deap_conls.search.schedule.running import Runner

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}


def kept(options, name, measure, *arguments):
    path = Path(options.results) / f"{name}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure(*arguments)))
    return json.loads(path.read_text())


def warm_up(**workers):
    dc.SymbolicRegressor(max_time=7 if workers else 1, **workers).fit(*measured(100))


@contextmanager
def processor_seconds(**places):
    """Lists this thread's seconds in each call of each (owner, attribute)."""
    seconds = defaultdict(list)

    def timed(name, function):
        def call(*arguments):
            started = time.thread_time()
            result = function(*arguments)
            seconds[name].append(time.thread_time() - started)
            return result

        return call

    with ExitStack() as stack:
        for name, (owner, attribute) in places.items():
            stack.enter_context(patch.object(owner, attribute, timed(name, getattr(owner, attribute))))
        yield seconds


def _one_core(evaluations):
    """With the processor's seconds by part, and what the last legs would have sent."""
    warm_up()
    regressor, lanes = dc.SymbolicRegressor(max_evaluations=evaluations), {}
    merge = exchange.Exchange._merge

    def noting(self, lane):
        lanes[lane.place] = lane
        merge(self, lane)

    places = {
        "opening": (Runner, "_step_alone"),
        "merging": (exchange.Exchange, "_merge"),
        "legs": (Lane, "step"),
        "reports": (Lane, "report"),
        "finishing": (searching, "finish"),
    }
    started = time.thread_time()
    with patch.object(exchange.Exchange, "_merge", noting), processor_seconds(**places) as parts:
        seconds = seconds_of(regressor.fit, *measured(500))
    whole, started = time.thread_time() - started, time.thread_time()
    sizes = []
    for lane in lanes.values():
        lane.live()
        sizes.append(len(cloudpickle.dumps(lane.for_worker(is_compressed=True))))
        lane.live()
    return {
        "seconds": seconds,
        "front": list(map(str, regressor.front_)),
        "processor": {name: sum(calls) for name, calls in parts.items()} | {"all": whole},
        "lanes": len(lanes),
        "legs": len(parts["merging"]),
        "bytes": max(sizes),
        "stowing": (time.thread_time() - started) / len(lanes),
        "nominal": regressor.logbook_.evaluations * 8e-5,  # seconds, on 500 rows
    }


def _two_cores(evaluations):
    warm_up(n_jobs=2)
    regressor = dc.SymbolicRegressor(max_evaluations=evaluations, n_jobs=2)
    return {"seconds": seconds_of(regressor.fit, *measured(500)), "front": list(map(str, regressor.front_))}


def _search_alone(barrier, evaluations):
    warm_up()
    barrier.wait()
    return seconds_of(dc.SymbolicRegressor(max_evaluations=evaluations).fit, *measured(500))


def _two_searches(evaluations):
    spawn = get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(2, spawn) as processes:
        return max(processes.map(_search_alone, [manager.Barrier(2)] * 2, [evaluations] * 2))


def cores(options):
    """Two searches that share nothing show what this machine's second core gives at best."""
    evaluations = options.evaluations or 420_000
    one, two, apart = (
        kept(options, f"{measure.__name__[1:]}.{evaluations}", measure, evaluations)
        for measure in (_one_core, _two_cores, _two_searches)
    )
    gain, best = one["seconds"] / two["seconds"], 2 * one["seconds"] / apart
    print(
        f"One core {one['seconds']:.1f} s, two {two['seconds']:.1f} s: {gain:.2f} times as fast, which is "
        f"{gain / best:.0%} of the {best:.2f} of two separate searches; the same front: {one['front'] == two['front']}"
    )


def _on_cluster(workers, seconds):
    from distributed import Client, LocalCluster, get_task_stream

    from deap_conls.search.lanes.lane import prepare

    warm_up()
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        client.run(prepare)
        # The scheduler and the workers' nannies are in this process, and take some time even when nothing runs.
        started = time.process_time()
        time.sleep(4)
        idle, started = (time.process_time() - started) / 4, time.process_time()
        with get_task_stream(client) as stream:
            wall = seconds_of(dc.SymbolicRegressor(max_time=seconds, client=client).fit, *measured(500))
            own = time.process_time() - started
    spans = [span for task in stream.data for span in task["startstops"] if span["action"] == "compute"]
    return {
        "wall": wall,
        "busy": sum(span["stop"] - span["start"] for span in spans) / wall,
        "share": own / wall / os.cpu_count(),
        "idle": idle / os.cpu_count(),
        "legs": len(spans),
        "bytes": sum(task.get("nbytes") or 0 for task in stream.data),
    }


def cluster(options):
    run = kept(
        options, f"cluster.{options.workers}.{options.seconds}", _on_cluster, options.workers, options.seconds
    )
    print(
        f"{options.workers} Dask workers for {run['wall']:.1f} s: {run['busy']:.1f} busy on average; the caller and the "
        f"scheduler take {run['share']:.1%} of the processors ({run['idle']:.1%} while idle); "
        f"{run['legs']} legs bring back {run['bytes'] / 1e6:.0f} MB"
    )


def _megabytes(rows):
    """The peaks of each process. A worker's own memory is without the pages that it shares with others."""
    warnings.simplefilter("ignore")
    peaks, is_done = defaultdict(lambda: (0, 0)), threading.Event()

    def watch():
        while not is_done.wait(0.1):
            for process in (psutil.Process(), *psutil.Process().children()):
                with suppress(psutil.Error):
                    memory = process.memory_info()
                    now = memory.rss >> 20, (memory.rss - memory.shared) >> 20
                    peaks[process.pid] = tuple(map(max, peaks[process.pid], now))

    threading.Thread(target=watch, daemon=True).start()
    X, y = measured(rows)
    dc.SymbolicRegressor(max_evaluations=60_000, n_jobs=2).fit(X, y)
    is_done.set()
    return {
        "caller": peaks.pop(os.getpid()),
        "worker": max(peaks.values()),
        "table": (X.size + y.size) * 8 >> 20,
    }


def memory(options):
    for rows in (500, 1_000_000):
        run = kept(options, f"memory.{rows}", in_a_new_process, _megabytes, rows)
        print(
            f"{rows:,} rows ({run['table']} MB): the caller has {run['caller'][0]} MB, and the worker "
            f"{run['worker'][0]} MB, of which {run['worker'][1]} MB are not mapped files"
        )


def projection(options):
    """For a search of a minute on all the cores, from the processor's seconds of one core."""
    evaluations = options.evaluations or 420_000
    run = kept(options, f"one_core.{evaluations}", _one_core, evaluations)
    parts = run["processor"]
    parallel = parts["legs"] + parts["reports"]
    serial = parts["all"] - parallel - parts["merging"]
    print(
        f"{run['lanes']} lanes, {run['legs']} legs, {parts['all']:.1f} s: {serial / parts['all']:.1%} serial (opening "
        f"{parts['opening']:.1f} s, finishing {parts['finishing']:.1f} s, merging {parts['merging']:.2f} s); a lane's state is "
        f"{run['bytes'] / 1e6:.1f} MB, and takes {run['stowing']:.2f} s to stow and open"
    )
    pace = parts["all"] / run["nominal"]
    for count in (8, 64):
        # The legs of one lane in a minute, with their real lengths.
        spent, legs = 0.0, 0
        while spent * pace < 60 - serial:
            spent, legs = spent + marks.leg_length(spent, math.inf, count), legs + 1
        searching_seconds = 60 - serial - legs * run["stowing"]
        merging = count * legs * parts["merging"] / run["legs"]
        gain = (serial + count * searching_seconds - merging) / 60
        print(
            f"{count} cores for a minute: the work of {gain:.1f} cores, with at most "
            f"{2 * count * legs * run['bytes'] / 60e6:.0f} MB/s through the caller, which merges for {merging:.1f} s"
        )


def _fitted(X, y, lanes, evaluations, seed):
    with patch.object(marks, "_BUDGETS", (0,) * round(math.log2(lanes))):
        return dc.SymbolicRegressor(max_evaluations=evaluations, random_state=seed).fit(X, y)


def _front_errors(name, data_dir, *settings):
    X, y, _, _ = table_rows(name, data_dir, False, 0)
    return least_errors([model.to_sympy().doit() for model in _fitted(X, y, *settings).front_], X, y)


def _race_on_two_cores(entrant, name, data_dir, seconds, seed):
    X, y, _, _ = table_rows(name, data_dir, False, 0)
    if entrant == "ours":
        regressor = dc.SymbolicRegressor(max_time=seconds, n_jobs=2, random_state=seed).fit(X, y)
        return least_errors([model.to_sympy().doit() for model in regressor.front_], X, y)
    from pyoperon import sklearn as pyoperon

    with patch.object(pyoperon, "SymbolicRegressor", partial(pyoperon.SymbolicRegressor, n_threads=2)):
        return least_errors(front_of(entrant, X, y, {"max_time": seconds}, seed), X, y)


def operon(options):
    """The fronts of Operon on two threads, and ours on two processes that have started."""
    warm_up(n_jobs=2)
    errors = {"ours": {}, "operon": {}}
    for name, entrant in product(TABLES[: options.first], errors):
        settings = entrant, name, options.data_dir, options.race_seconds, options.seed
        key = f"two_cores.{entrant}.{Path(name).name}.{options.race_seconds}.{options.seed}"
        found = kept(options, key, _race_on_two_cores, *settings)
        errors[entrant] |= {(Path(name).name, nodes): e for nodes, e in zip(SIZES, found, strict=True)}
    frame = pd.DataFrame(errors)
    print(frame.to_string(float_format="{:.4g}".format))
    print(f"Our errors over Operon's, geometric mean: {np.exp(np.log(frame.ours / frame.operon).mean()):.2f}")


def _law_found(name, law, *settings):
    X, y = law_rows(name, law, "", 0)
    regressor = _fitted(X, y, *settings)
    return {
        "found": recovers(regressor.model_.to_sympy().doit(), law),
        "evaluations": regressor.logbook_.evaluations,
        "best": regressor.logbook_[-1]["best"],
    }


def quality(options):
    """The same work in more lanes, which are a power of 2. The machine's load does not matter."""
    evaluations = options.evaluations or 480_000
    for kind in options.sets:
        rows = {}
        problems = dict.fromkeys(TABLES) if kind == "fronts" else laws(kind, options.data_dir)
        for name, law in list(problems.items())[: options.first]:
            for lanes in options.lanes:
                key = f"{kind}.{Path(name).name}.{evaluations}.{lanes}.{options.seed}"
                settings = lanes, evaluations, options.seed
                if kind == "fronts":
                    errors = kept(options, key, _front_errors, name, options.data_dir, *settings)
                    rows.setdefault(name, {}).update(
                        {(nodes, lanes): e for nodes, e in zip((15, 30, 60), errors, strict=True)}
                    )
                    continue
                run = kept(options, key, _law_found, name, law, *settings)
                rows.setdefault(name, {}).update({(part, lanes): value for part, value in run.items()})
                if run["evaluations"] < 12_000:  # it has ended within the opening, which all have in common
                    del rows[name]
                    break
        frame = pd.DataFrame.from_dict(rows, orient="index").sort_index(axis=1)
        print(frame.to_string(float_format="{:.4g}".format))
        if kind == "fronts":
            means = np.log(frame).mean().groupby(level=1).mean()
            print(
                "Geometric mean, relative to the fewest lanes:",
                np.exp(means - means.iloc[0]).round(3).to_dict(),
            )
        elif rows:
            print(
                f"Found, of the {len(rows)} that outlast the opening:",
                frame["found"].sum().to_dict(),
                flush=True,
            )


def main():
    parts = {part.__name__: part for part in (cores, cluster, memory, projection, operon, quality)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts)[:-2])
    parser.add_argument("--results", default="results/lanes")
    parser.add_argument("--evaluations", type=int, help="default: 420,000, and 480,000 for quality")
    parser.add_argument("--workers", type=int, default=16, help="of the cluster")
    parser.add_argument("--seconds", type=int, default=60, help="on the cluster")
    parser.add_argument("--race-seconds", type=int, default=10, help="for each table beside Operon")
    parser.add_argument("--data-dir")
    parser.add_argument("--lanes", nargs="+", type=int, default=(1, 8))
    parser.add_argument("--sets", nargs="+", default=("fronts", "deep"), help="fronts, or sets of laws")
    parser.add_argument("--first", type=int, metavar="N", help="only the first problems of each set")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
