"""A user's own graph is used as given, and matched to the right areas or refused."""

import numpy as np
import pandas as pd
import pytest
from cases import Case, graph
from esda import Moran
from libpysal.graph import Graph
from libpysal.weights import Queen, full2W

import pyhedonic as ph

MARKET = ph.simulate.market("multilevel", sales=300, areas=49, seed=2)
AREAS = MARKET.areas.assign(POLY_ID=np.arange(1, 50))
ORDER = np.random.default_rng(0).permutation(49)
XY = np.c_[AREAS.centroid.x, AREAS.centroid.y]
DISTANCE = np.linalg.norm(XY[:, None] - XY, axis=2)
QUEEN = Queen.from_dataframe(AREAS, use_index=False).full()[0]


def W_of(areas, weights, **options):
    """In the order of the rows of AREAS."""
    sales = MARKET.sales.assign(area=areas["area"].to_numpy()[MARKET.sales["area"] - 1])
    design = (
        Case("hsar", "log(price) ~ x1", sales, areas, {"area": "area"}).regression(weights=weights, **options).design
    )
    position = design.areas.ids.get_indexer(areas.sort_index()["area"])
    return design.W.toarray()[np.ix_(position, position)]


def gal(folder, header):
    rows = (f"{a + 1} {int(row.sum())}\n{' '.join(map(str, row.nonzero()[0] + 1))}\n" for a, row in enumerate(QUEEN))
    (folder / "a.gal").write_text(f"{header}\n{''.join(rows)}")
    return folder / "a.gal"


def gwt(folder, values, links=QUEEN, header="0 49 my layer area"):
    rows = (f"{a + 1} {b + 1} {values[a, b]:.4f}\r\n" for a, b in zip(*links.nonzero(), strict=True))
    (folder / "a.gwt").write_text(f"{header}\r\n{''.join(rows)}\r\n")
    return folder / "a.gwt"


@pytest.mark.parametrize("mapped", [True, False])
def test_a_graph_on_row_numbers_is_not_taken_for_ids(mapped):
    on_rows, areas = Graph.build_contiguity(AREAS, rook=False), AREAS.drop(columns="POLY_ID").assign(area=ORDER)
    with pytest.raises(ph.InputError, match=r"could be 'area' or .*row numbers.*indexed by 'area'"):
        W_of(areas if mapped else pd.DataFrame(areas[["area"]]), on_rows)
    np.testing.assert_array_equal(W_of(areas, Graph.build_contiguity(areas.set_index("area"), rook=False)) > 0, QUEEN)
    np.testing.assert_array_equal(W_of(areas.assign(area=range(49))[::-1], on_rows) > 0, QUEEN)


def test_a_graph_on_the_row_numbers_before_a_sort_is_refused():
    areas = AREAS.drop(columns="POLY_ID").assign(area=ORDER).sort_values("area").reset_index(drop=True)
    for first in (0, 1):
        on_rows = Graph.build_contiguity(AREAS.set_axis(AREAS.index + first), rook=False)
        with pytest.raises(ph.InputError, match="far apart"):
            W_of(areas.assign(area=areas["area"] + first), on_rows)


def test_a_files_header_names_its_key(tmp_path):
    areas, file = AREAS.assign(area=ORDER + 1), gal(tmp_path, "0 49 cells poly_id")
    for table in (areas, areas[::-1], pd.DataFrame(areas[["area", "POLY_ID"]])):
        np.testing.assert_array_equal(W_of(table, file) > 0, QUEEN)
    for table in (areas.drop(columns="POLY_ID"), pd.DataFrame(areas[["area"]])):
        with pytest.raises(ph.InputError, match="keyed on 'poly_id': give the areas that column"):
            W_of(table, file)
    with pytest.raises(ph.InputError, match="or the areas' 'POLY_ID'"):
        W_of(areas.sample(frac=1, random_state=1), gal(tmp_path, "49"))
    np.testing.assert_array_equal(W_of(AREAS.drop(columns="POLY_ID"), gal(tmp_path, "0 49 cells old")) > 0, QUEEN)


def test_a_gwt_holds_distances_or_weights(tmp_path):
    plain, inverse = pd.DataFrame(AREAS[["area"]]), 1e4 / (DISTANCE + np.eye(49))
    np.testing.assert_array_equal(W_of(AREAS, gwt(tmp_path, DISTANCE), row_standardize=False), QUEEN)
    np.testing.assert_allclose(W_of(AREAS, gwt(tmp_path, inverse), row_standardize=False), QUEEN * inverse, atol=1e-4)
    with pytest.raises(ph.InputError, match="::weight or ::distance"):
        W_of(plain, file := gwt(tmp_path, DISTANCE))
    np.testing.assert_array_equal(W_of(plain, f"{file}::distance", row_standardize=False), QUEEN)
    np.testing.assert_allclose(W_of(plain, f"{file}::weight", row_standardize=False), QUEEN * DISTANCE, atol=1e-4)


def test_a_gwt_may_have_an_island(tmp_path):
    links = QUEEN * np.outer(*[np.arange(49) != 5] * 2)
    np.testing.assert_array_equal(W_of(AREAS, gwt(tmp_path, DISTANCE, links)) > 0, links)


def test_a_cut_off_file_is_refused(tmp_path):
    file = gal(tmp_path, "49")
    file.write_text(file.read_text()[:-40])
    with pytest.raises(ph.InputError, match="not a whole GAL"):
        W_of(AREAS, file)


def test_a_graph_too_dense_to_factor_is_refused_at_once():
    xy = np.random.default_rng(0).uniform(0, 1e5, (4900, 2))
    areas = pd.DataFrame({"area": np.arange(1, 4901), "x": xy[:, 0], "y": xy[:, 1]})
    with pytest.raises(ph.InputError, match="fewer neighbours"):
        W_of(areas, "knn:1000")


def test_moran_takes_the_weights_as_given():
    fit = Case("multilevel", MARKET.formula, MARKET.sales, AREAS, {"area": "area"}).sketch()
    everyone = full2W((1 - np.eye(49)) / (DISTANCE + np.eye(49)), ids=list(range(1, 50)))
    theirs = Moran(fit.area_table()["mean_price"].to_numpy(), everyone, transformation="O", permutations=0)
    ours = ph.tables.moran(fit, everyone).loc["mean_price"]
    assert ours[["I", "z", "p"]].tolist() == pytest.approx([theirs.I, theirs.z_rand, theirs.p_rand])
    with pytest.raises(ph.InputError, match="every other's neighbour"):
        ph.tables.moran(fit, graph({a: [b for b in range(1, 50) if b != a] for a in range(1, 50)}))


def test_clusters_flag_their_level_of_pure_noise():
    market = ph.simulate.market("hedonic", sales=900, areas=900, sale_terms=0, area_terms=0, seed=1)
    fit = Case("hedonic", market.formula, market.sales, market.areas, {"area": "area"}).sketch()
    assert 0.03 < (ph.tables.clusters(fit, permutations=199)["cluster"] != "not significant").mean() < 0.07
