"""A study from Python: do more factors help SVD and SVD++ alike?

python experiments/from_python.py [DATA]
"""

import sys

import cfnumba as cf

EXPERIMENT = {
    "title": "SVD against SVD++",
    "split": {"kind": "k-fold", "n_folds": 3},
    "models": [{"model": name, "grid": {"n_factors": [10, 50]}} for name in ("svd", "svdpp")],
}

if __name__ == "__main__":
    data = sys.argv[1] if len(sys.argv) > 1 else "synthetic"
    with cf.show_progress():
        runs = cf.run_experiment(EXPERIMENT, data=data)
    print(f"RMSE on {data}:")
    print(runs.pivot_table("rmse", index="model", columns="n_factors").round(4))
    print(f"Report: {runs.attrs['report']}")
