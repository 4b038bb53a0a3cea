"""Do default settings converge? Every area model on real sales, whole and the middle year alone.

Without folders, it runs the hard corners on simulated sales instead.
"""

from common import checks, parser, real, show, simulated

import pyhedonic as ph

CORNERS = {
    "rho 0.99": {"sales": 8515, "rho": 0.99},
    "tau 0.001": {"sales": 8515, "tau": 0.001},
    "four areas in five empty": {"sales": 1500, "empty": 0.8},
    "one sale an area": {"sales": 649},
    "300 sales, tau 0.05": {"sales": 300, "tau": 0.05},
}

if __name__ == "__main__":
    options = parser(__doc__, real_data=True)
    options.add_argument("--models", nargs="+")
    args = options.parse_args()
    cases = {} if args.folders else {name: simulated(areas=649, **corner) for name, corner in CORNERS.items()}
    for folder in args.folders:
        cases[folder.name] = real(folder)
        year = int(cases[folder.name].sales["year"].drop_duplicates().median())
        cases[f"{folder.name} {year}"] = real(folder, year)
    every = [name for name, kind in ph.zoo.MODELS.items() if not issubclass(kind, ph.zoo.Flood)]
    for name, case in cases.items():
        for model in args.models or (every if args.folders else ["multilevel", "hsar", "hcar"]):
            fit, seconds = case.fit(model)
            show(f"{name}, {model}", {"seconds": seconds, "passed": fit.diagnostics.ok} | checks(fit))
            for note in fit.record.notes:
                print(f"    {note}")
