"""Choose the spread of the first factors for the paper's studies, on which the paper is silent."""

import pandas as pd

import cfnumba as cf
from cfnumba.runner.experiment import read_experiment
from cfnumba.runner.model_spec import expand_grids
from experiments.pages import RESULTS, write_page

SPREADS = (0.003, 0.01, 0.03, 0.1, 0.3)


def paper_models() -> dict[str, cf.Model]:
    files = [RESULTS.parent / f"experiments/netflix-{n}.toml" for n in ("factors", "integrated")]
    points = [p for f in files for p in expand_grids(read_experiment(f), f.name, f.parent)]
    return {type(p.model).__name__: p.model for p in points if p.model.n_factors == 50}


if __name__ == "__main__":
    known, _ = cf.random_split(cf.load_dataset("ml-1m"), test_size=0.1, random_state=0)
    train, validation = cf.random_split(known, test_size=0.1, random_state=1)
    table = pd.DataFrame(
        {
            name: [-model.set_params(init_std=s).fit(train).score(validation) for s in SPREADS]
            for name, model in paper_models().items()
        }
    )
    table = table.assign(Mean=table.mean(axis=1)).map("{:.4f}".format)
    table.insert(0, "init_std", SPREADS)
    method = (
        "Validation RMSE on MovieLens 1M (GroupLens), with the settings of Koren (2008) and 50 "
        "factors. The validation set is a tenth of the training part, and the test part is not "
        "used. The Netflix studies give every model the value with the lowest mean."
    )
    command = "python -m experiments.paper_start"
    write_page("paper-start", "The first factors in the paper's studies", command, method, table)
