"""Reading genotypes, joining their batches, and quality control."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxgen.errors import InputError
from jaxgen.io.genotypes import packing
from jaxgen.io.genotypes.checks.quality import check_genotypes, describe
from jaxgen.io.genotypes.reading import read_genotypes
from jaxgen.io.pedigree.pedigree import read_pedigree
from jaxgen.spec.genomic import Genomic, GenotypeBatches, GenotypeSource
from jaxgen.spec.section import Section
from jaxgen.spec.values import Source
from tests.genomes import drop_genes, random_pedigree, write_plink, write_snp_file, write_vcf

needs_cyvcf2 = pytest.mark.skipif(sys.platform == "win32", reason="cyvcf2 is not installed on Windows")

WRITERS = {
    "bed": write_plink,
    "bed by animal": partial(write_plink, major="individual"),
    "snp": write_snp_file,
    "vcf": write_vcf,
    "vcf.gz": partial(write_vcf, ending=".vcf.gz"),
}
FORMATS = [name for name in WRITERS if sys.platform != "win32" or "vcf" not in name]
NO_CHECKS = {"maf": 0, "call_rate": 0, "conflicts": 1}
SEEDS = st.integers(0, 2**32)


def random_dosages(rng, markers, animals):
    values = rng.choice([0, 1, 2, np.nan], (markers, animals))
    return pd.DataFrame(values, [f"snp{n + 1}" for n in range(markers)], [f"A{n + 1}" for n in range(animals)])


def as_frame(genotypes):
    return pd.DataFrame(genotypes.dosages(slice(None)), list(genotypes.markers["marker"]), list(genotypes.ids))


def assert_holds(genotypes, dosages):
    assert list(genotypes.ids) == list(dosages.columns)
    assert list(genotypes.markers["marker"]) == list(dosages.index)
    np.testing.assert_array_equal(genotypes.dosages(slice(None)), dosages.to_numpy())


def refusal(*sources):
    with pytest.raises(InputError) as caught:
        read_genotypes(list(sources))
    return str(caught.value)


def edit(path, old, new):
    text = Path(path).read_text("utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new, 1), "utf-8")


def of_kind(findings, kind):
    return findings[findings["finding"].str.startswith(kind)]


@pytest.fixture
def small():
    values = [[0, 1, 2, 1, 0], [2, 2, np.nan, 0, 1], [1, 0, 0, 2, 1]]
    return pd.DataFrame(values, ["snp1", "snp2", "snp3"], ["A1", "A2", "A3", "A4", "Zoë"], float)


@pytest.fixture
def herd():
    """A pedigree of 160 animals, and their dosages at 500 markers."""
    rng = np.random.default_rng(0)
    pedigree = random_pedigree(rng)
    return pedigree, drop_genes(rng, pedigree)


@pytest.fixture
def check(tmp_path):
    """Quality control of some batches of dosages."""

    def run(*batches, pedigree=None, **keys):
        sources = [write_plink(tmp_path / f"batch{index}", dosages) for index, dosages in enumerate(batches)]
        pedigree = None if pedigree is None else read_pedigree(Source(path=pedigree))
        return check_genotypes(read_genotypes(sources), Genomic(**keys), pedigree)

    return run


# The keys


class Holder(Section):
    genotypes: GenotypeBatches | None = None


def test_batches_are_a_path_a_table_or_a_list_of_either():
    bed = GenotypeSource(path="a.bed")
    table = {"path": "b.txt", "map": Path("b.map")}
    assert Holder(genotypes=Path("a.bed")).genotypes == [bed]
    assert Holder(genotypes=table).genotypes == [GenotypeSource(path="b.txt", map="b.map")]
    assert Holder(genotypes=["a.bed", table, bed]).genotypes == [bed, GenotypeSource(**table), bed]
    assert Holder(genotypes=None).genotypes is None


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"path": "a.BED", "map": "a.map"}, "only a BLUPF90 SNP file has a 'map'"),
        ({"path": "a.vcf.gz", "map": "a.map"}, "only a BLUPF90 SNP file has a 'map'"),
        ({"path": "a.txt", "mapp": "a.map"}, "Did you mean 'map'"),
        ([], "the list is empty"),
        (3, "genotypes.path: 3 is not a file's path"),
    ],
)
def test_bad_batches_are_refused(value, message):
    with pytest.raises(InputError, match=message):
        Holder(genotypes=value)


@pytest.mark.parametrize("keys", [{"polygenic": 1.1}, {"maf": 0.6}, {"call_rate": 90}, {"conflicts": -1}])
def test_settings_are_shares(keys):
    with pytest.raises(InputError, match=next(iter(keys))):
        Genomic(**keys)


# Reading


@pytest.mark.parametrize("form", FORMATS)
@settings(max_examples=12)
@given(seed=SEEDS, markers=st.integers(1, 40), animals=st.integers(1, 9) | st.integers(250, 270))
def test_every_format_gives_back_what_was_written(tmp_path_factory, form, seed, markers, animals):
    dosages = random_dosages(np.random.default_rng(seed), markers, animals)
    source = WRITERS[form](tmp_path_factory.mktemp("format") / "chip", dosages, alleles=("T", "C"))
    genotypes = read_genotypes([source])
    assert_holds(genotypes, dosages)
    assert genotypes.packed.shape == (markers, -(-animals // 4))
    assert genotypes.dosages(slice(1)).dtype == np.float32
    assert genotypes.markers.iloc[-1].tolist() == [f"snp{markers}", "1", 1000 * markers, "T", "C"]
    np.testing.assert_allclose(genotypes.frequencies, dosages.mean(axis=1) / 2)


@settings(max_examples=25)
@given(seed=SEEDS, markers=st.integers(1, 70), animals=st.integers(1, 70))
def test_packed_work_equals_dense_work_in_blocks_of_any_size(tmp_path_factory, seed, markers, animals):
    rng = np.random.default_rng(seed)
    dosages = random_dosages(rng, markers, animals)
    genotypes = read_genotypes([write_plink(tmp_path_factory.mktemp("packed") / "chip", dosages)])
    first, second = rng.integers(animals, size=(2, 20))
    is_chosen = rng.random(markers) < 0.7
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "_GENOTYPES_PER_BLOCK", rng.integers(1, 500))
        patch.setattr(packing, "_MARKERS_COMPARED_AT_ONCE", rng.integers(1, 50))
        assert_holds(genotypes.select(first, is_chosen), dosages.iloc[is_chosen, first])
        counts = packing.compare_pairs(genotypes.packed, np.flatnonzero(is_chosen), first, second)
    chosen = dosages.to_numpy()[is_chosen]
    gaps = np.abs(chosen[:, first] - chosen[:, second])
    np.testing.assert_array_equal(counts, np.sum([gaps >= 0, gaps == 0, gaps == 2], axis=1))


SAVINGS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "blank lines": lambda text: f"\n{text}".replace("\n", "\n \n").encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "header": lambda text: text.replace("SNP_ID CHR POS", "snp_id Chr pos").rstrip().encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("form", ["bed", "snp", pytest.param("vcf", marks=needs_cyvcf2)])
def test_files_read_the_same_however_they_were_saved(tmp_path, small, form, saving):
    source = WRITERS[form](tmp_path / "chip", small)
    for path in tmp_path.iterdir():
        if path.suffix != ".bed":
            path.write_bytes(SAVINGS[saving](path.read_text("utf-8")))
    assert_holds(read_genotypes([source]), small)


@needs_cyvcf2
def test_bcf_is_read(tmp_path, small):
    from cyvcf2 import VCF, Writer

    text = VCF(write_vcf(tmp_path / "chip", small).path)
    writer = Writer(str(tmp_path / "chip.bcf"), text, mode="wb")
    for variant in text:
        writer.write_record(variant)
    writer.close()
    source = GenotypeSource(path=tmp_path / "chip.bcf")
    assert_holds(read_genotypes([source]), small)
    Path(source.path).write_bytes(Path(source.path).read_bytes()[:-50])
    assert "Cannot read" in refusal(source)


@needs_cyvcf2
def test_vcf_with_other_fields_haploids_and_many_alleles(tmp_path, small):
    source = write_vcf(tmp_path / "chip", small.iloc[:1, :3])
    with Path(source.path).open("a") as file:
        file.write("X\t5\t.\ta\tc\t9\tq10\tDP=3;DB\tGT:DS:AD\t1:1.9:0,4\t0:0.1\t./1:.:.\n")
        file.write("X\t6\tmany\tA\tC,T\t.\t.\t.\tGT\t1/2\t0/0\t0/1\n")
        file.write("X\t7\tfixed\tA\t.\t.\t.\t.\tGT\t0\t.\t0\n")
    genotypes = read_genotypes([source])
    np.testing.assert_array_equal(genotypes.dosages(slice(1, None)), [[2, 0, np.nan], [0, np.nan, 0]])
    assert genotypes.markers[["marker", "allele"]].values.tolist() == [["snp1", "A"], ["X:5", "C"], ["fixed", ""]]
    assert genotypes.findings.values.tolist() == [["", "many", "more than two alleles", 3, "dropped"]]


SPOILT = [
    ("snp", ".txt", "A2 120", "A2 190", ["line 2", "'9' at marker 2", "5 for an uncalled"]),
    ("snp", ".txt", "A1 021", "A1 02", ["line 1", "2 genotypes, but other lines have 3"]),
    ("snp", ".txt", "A2 120", "A2 1.002.000.25", ["line 2", "two bits", "Round them"]),
    ("snp", ".txt", "A2 120", "A2 1 2 0", ["line 2", "spaces"]),
    ("snp", ".txt", "A2 120", "A2", ["line 2", "no genotypes"]),
    ("snp", ".txt", "A2 120", "0 120", ["line 2", "'0' stands for an unknown animal"]),
    ("snp", ".txt", "A2 120", "1.23E+14 120", ["line 2", "lost digits"]),
    ("snp", ".map", "snp3 1 3000\n", "", ["lists 2 markers", "have 3 genotypes"]),
    ("snp", ".map", "SNP_ID CHR POS\n", "", ["has no column SNP_ID, CHR, POS"]),
    ("snp", ".map", "2000", "far", ["line 3", "'far'", "base pairs"]),
    ("snp", ".map", "2000", "2.000", ["line 3", "'2.000'", "thousands"]),
    ("snp", ".map", "snp2", "NA", ["line 3", "no SNP_ID"]),
    ("bed", ".bim", "\tA\tG\n", "\tA\n", ["line 1", "5 fields"]),
    ("bed", ".bim", "2000", "2000.5", ["line 2", "'2000.5'"]),
    ("bed", ".fam", "A2", "A 2", ["line 2", "7 fields"]),
    ("vcf", ".vcf", "\t./.", "", ["line 6", "13 fields", "header has 14"]),
    ("vcf", ".vcf", "./.", "A/G", ["line 6", "'A3' has the genotype 'A/G'"]),
    ("vcf", ".vcf", "./.", "0/2", ["line 6", "'A3' has the allele 2"]),
    ("vcf", ".vcf", "./.", "0/1/1", ["line 6", "'A3'", "diploid"]),
    ("vcf", ".vcf", "\tGT\t", "\tDS\t", ["line 5", "no GT"]),
    ("vcf", ".vcf", "2000", "far", ["line 6", "'far'"]),
    ("vcf", ".vcf", "#CHROM", "CHROM", ["line 4", "Restore the header"]),
]


@pytest.mark.parametrize(("form", "ending", "old", "new", "words"), [case for case in SPOILT if case[0] in FORMATS])
def test_a_fault_is_named_with_its_file_and_line(tmp_path, small, form, ending, old, new, words):
    source = WRITERS[form](tmp_path / "chip", small)
    edit(tmp_path / f"chip{ending}", old, new)
    message = refusal(source)
    assert [word for word in [f"chip{ending}", *words] if word not in message] == []


@pytest.mark.parametrize(
    ("form", "ending", "spoil", "message"),
    [
        ("bed", ".bed", lambda content: content[:-1], "has 8 bytes.* take 9. It is truncated"),
        ("bed", ".bed", lambda content: content + b"\0\0", "They have lost lines"),
        ("bed", ".bed", lambda content: b"chr1\t1\t9\n", "does not begin like a PLINK .bed"),
        ("bed", ".fam", lambda content: b"", "chip.fam is empty"),
        ("snp", ".txt", lambda content: b"\n", "chip.txt is empty"),
        pytest.param("vcf.gz", ".vcf.gz", lambda content: content[:-20], "Cannot read", marks=needs_cyvcf2),
    ],
)
def test_a_file_that_is_not_whole_is_refused(tmp_path, small, form, ending, spoil, message):
    source = WRITERS[form](tmp_path / "chip", small)
    path = tmp_path / f"chip{ending}"
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        read_genotypes([source])


def test_a_fam_that_has_lost_a_line_is_refused_though_the_size_fits(tmp_path, small):
    source = write_plink(tmp_path / "chip", small.iloc[:, :4])
    fam = tmp_path / "chip.fam"
    fam.write_text("".join(fam.read_text().splitlines(keepends=True)[1:]))
    assert "more animals than the 3 of its .fam" in refusal(source)


@pytest.mark.parametrize("ending", [".bed", ".bim", ".fam"])
def test_a_missing_plink_file_is_named(tmp_path, small, ending):
    source = write_plink(tmp_path / "chip", small)
    (tmp_path / f"chip{ending}").unlink()
    assert f"chip{ending}" in refusal(source)


@pytest.mark.parametrize("name", ["chip", "chip.fam"])
def test_plink_files_go_by_their_bed(tmp_path, small, name):
    write_plink(tmp_path / "chip", small)
    assert "name the .bed" in refusal(GenotypeSource(path=tmp_path / name))


# Batches


@settings(max_examples=20)
@given(seed=SEEDS, forms=st.lists(st.sampled_from(FORMATS), min_size=2, max_size=3))
def test_batches_are_matched_by_marker_and_allele(tmp_path_factory, seed, forms):
    rng = np.random.default_rng(seed)
    folder = tmp_path_factory.mktemp("batches")
    truth = random_dosages(rng, markers=30, animals=15)
    is_given = pd.DataFrame(False, truth.index, truth.columns)
    sources = []
    for index, form in enumerate(forms):
        batch = truth.iloc[rng.permutation(30)[:28], rng.integers(15, size=7)]  # animals may repeat
        is_given.loc[batch.index, batch.columns.unique()] = True
        is_swapped = rng.random((len(batch), 1)) < 0.3
        batch = pd.DataFrame(np.where(is_swapped, 2 - batch, batch), batch.index, batch.columns)
        alleles = np.where(is_swapped, ["G", "A"], ["A", "G"])
        sources.append(WRITERS[form](folder / f"batch{index}", batch, alleles=alleles))
    genotypes = read_genotypes(sources)
    expected = truth.where(is_given).loc[is_given.any(axis=1), is_given.any(axis=0)]
    joined = as_frame(genotypes)
    counts_g = (genotypes.markers["allele"] == "G").to_numpy()
    joined.loc[counts_g] = 2 - joined.loc[counts_g]
    assert joined.shape == expected.shape
    np.testing.assert_array_equal(joined.loc[expected.index, expected.columns], expected)


def test_an_allele_that_one_batch_never_saw_is_taken_from_another(tmp_path):
    all_g = pd.DataFrame({"A1": [0.0, 0.0]}, ["snp1", "snp2"])
    first = write_plink(tmp_path / "first", all_g, alleles=("0", "G"))
    second = write_plink(tmp_path / "second", all_g.rename(columns={"A1": "A2"}), alleles=[("0", "T"), ("G", "C")])
    genotypes = read_genotypes([first, second])
    assert genotypes.markers["allele"].tolist() == ["T", "C"]
    np.testing.assert_array_equal(genotypes.dosages(slice(None)), [[0, 2], [0, 2]])
    assert of_kind(genotypes.findings, "swapped alleles")["marker"].tolist() == ["snp1", "snp2"]


def test_batches_that_cannot_be_matched_are_refused(tmp_path, small):
    first = write_plink(tmp_path / "first", small)
    stem = tmp_path / "second"
    other_strand = [("A", "G"), ("T", "C"), ("G", "A")]
    assert "snp2 has T/C here and A/G in" in refusal(first, write_plink(stem, small, other_strand))
    assert 'map = "map.txt"' in refusal(first, write_snp_file(stem, small, has_map=False))
    assert "COUNTED and OTHER" in refusal(first, write_snp_file(stem, small))
    assert "several markers called snp1" in refusal(first, write_plink(stem, small.rename({"snp2": "snp1"})))
    renamed = small.rename(str.upper).add_prefix("B")
    assert "only 0 of their 6 markers in common" in refusal(first, write_plink(stem, renamed))
    assert "they disagree" in refusal(first, write_plink(stem, 2 - small))


def test_snp_files_that_count_opposite_alleles_are_reported(tmp_path, herd):
    _, dosages = herd
    first = write_snp_file(tmp_path / "first", dosages.iloc[:, :80])
    assert read_genotypes([first, write_snp_file(tmp_path / "alike", dosages.iloc[:, 80:])]).findings.empty
    findings = read_genotypes([first, write_snp_file(tmp_path / "opposite", 2 - dosages.iloc[:, 80:])]).findings
    assert of_kind(findings, "opposite frequencies")["value"].item() < -0.5


def test_repeated_samples_are_merged_unless_they_are_of_different_animals(tmp_path, herd):
    _, dosages = herd
    again = dosages[["A1", "A3"]].set_axis(["A1", "A2"], axis=1)
    again.iloc[0, 0] = (again.iloc[0, 0] + 1) % 3
    first = dosages.copy()
    first.iloc[100:, 0] = np.nan
    genotypes = read_genotypes([write_plink(tmp_path / "chip", pd.concat([first, again], axis=1))])
    dosages.iloc[0, 0] = np.nan
    assert_holds(genotypes, dosages.drop(columns="A2"))
    assert genotypes.findings[["id", "action"]].values.tolist() == [["A1", "merged"], ["A2", "dropped"]]
    assert genotypes.findings["value"][0] == 0.01


def test_a_failed_sample_gives_way_to_its_repeat(tmp_path, small):
    failed = write_plink(tmp_path / "failed", small[["A1"]] * np.nan)
    genotypes = read_genotypes([failed, write_plink(tmp_path / "chip", small)])
    assert_holds(genotypes, small)
    assert genotypes.findings.values.tolist() == [["A1", "", "repeated samples", 0, "merged"]]


@pytest.mark.parametrize("keys", [{}, NO_CHECKS])
def test_a_low_density_batch_restricts_all_to_the_common_markers(check, herd, keys):
    _, dosages = herd
    checked = check(dosages.iloc[:, 5:], dosages.iloc[:100, :5], **keys)
    assert len(checked.genotypes.ids) == 160
    assert not np.isnan(checked.genotypes.dosages(slice(None))).any()
    assert len(of_kind(checked.findings, "absence from a batch")) == 400
    assert "batch1.bed has 100 of the 500 markers (only the 100 common markers" in describe(checked)[1]


def test_an_animals_call_rate_is_over_its_own_chip(check, herd):
    _, dosages = herd
    older_chip = dosages.iloc[40:, :5].copy()
    older_chip.iloc[:25] = np.nan
    checked = check(dosages.iloc[:, 5:], older_chip)
    assert len(checked.genotypes.ids) == 160
    assert of_kind(checked.findings, "absence from a batch")["action"].tolist() == ["uncalled there"] * 40


def test_files_may_be_split_by_chromosome(tmp_path, herd):
    _, dosages = herd
    genotypes = read_genotypes(
        [write_plink(tmp_path / "one", dosages[:400]), write_plink(tmp_path / "two", dosages[400:])]
    )
    assert_holds(genotypes, dosages)
    assert genotypes.findings.empty


# Quality control


def test_markers_and_animals_are_dropped_for_their_reasons(check):
    dosages = pd.DataFrame(np.tile([0.0, 1, 2], (40, 7)), [f"snp{n}" for n in range(40)], [f"A{n}" for n in range(21)])
    dosages.iloc[:4] = [[2] * 21, [1] * 21, [1] + [0] * 20, [1, 1] + [2] * 19]
    dosages.iloc[4, :3] = np.nan
    dosages.iloc[5, :2] = np.nan  # just enough calls, as snp3 has just enough copies
    dosages.iloc[30:, 20] = np.nan
    checked = check(dosages)
    assert list(checked.findings.columns) == ["id", "marker", "finding", "value", "action"]
    assert checked.findings.values.tolist() == [
        ["A20", "", "low call rate", 0.75, "dropped"],
        ["", "snp4", "low call rate", 0.85, "dropped"],
        ["", "snp0", "no variation", 0, "dropped"],
        ["", "snp1", "no variation", 0.5, "dropped"],
        ["", "snp2", "rare allele", 0.025, "dropped"],
    ]
    assert_holds(checked.genotypes, dosages.drop(index=["snp0", "snp1", "snp2", "snp4"], columns="A20"))
    assert describe(checked)[0].startswith("Genotypes: 20 animals at 36 markers")
    assert "  no variation: 2 markers, dropped (snp0, snp1)." in describe(checked)
    assert_holds(check(dosages, **NO_CHECKS).genotypes, dosages[2:])


def test_failed_markers_and_failed_animals_do_not_count_against_each_other(check, herd):
    _, dosages = herd
    dosages.iloc[:100] = np.nan
    dosages.iloc[:, :30] = np.nan
    assert_holds(check(dosages, maf=0).genotypes, dosages.iloc[100:, 30:])


def test_the_reason_is_given_if_nothing_is_left(check, small):
    with pytest.raises(InputError, match=r"no marker passes quality control \(no variation: 3\), with 1 animal left"):
        check(small[["A1"]])
    with pytest.raises(InputError, match=r"no animal has a call rate of 0\.9, and the highest is 0\."):
        check(small * np.nan)


def test_an_animal_that_the_pedigree_lacks_is_named(check, herd):
    pedigree, dosages = herd
    with pytest.raises(InputError) as caught:
        check(dosages.rename(columns={"A2": "a-2", "A7": "B7"}), pedigree=pedigree)
    assert "batch0.fam, line 2: 'a-2' in column 'id' is not in the pedigree frame, though 'A2' is" in str(caught.value)
    assert caught.value.table()["value"].tolist() == ["a-2", "B7"]


def test_a_calf_that_opposes_its_parent_is_dropped(check, herd):
    pedigree, dosages = herd
    assert of_kind(check(dosages, pedigree=pedigree, conflicts=0).findings, "conflict").empty
    pedigree.loc[159, "dam"] = "A40"
    checked = check(dosages, pedigree=pedigree, maf=0)
    opposing = (abs(dosages["A160"] - dosages["A40"]) == 2).mean()
    assert checked.findings.values.tolist() == [["A160", "", "conflict with a parent: dam A40", opposing, "dropped"]]
    assert_holds(checked.genotypes, dosages.drop(columns="A160"))
    assert_holds(check(dosages, pedigree=pedigree, **NO_CHECKS).genotypes, dosages)


def test_a_sire_that_opposes_most_of_his_calves_is_pointed_out(check, herd):
    pedigree, dosages = herd
    dosages["A1"] = drop_genes(np.random.default_rng(1), pedigree[:1])["A1"]
    findings = check(dosages, pedigree=pedigree).findings
    assert set(of_kind(findings, "conflict with a parent")["id"]) == set(pedigree["id"][pedigree["sire"] == "A1"])
    assert of_kind(findings, "conflict with most offspring")["id"].tolist() == ["A1"]


def test_a_maternal_grandsire_is_not_taken_for_a_parent(check, herd):
    pedigree, dosages = herd
    grandsires = pedigree["dam"].map(pedigree.set_index("id")["sire"])
    checked = check(dosages, pedigree=pedigree.drop(columns="dam").assign(mgs=grandsires))
    assert len(checked.genotypes.ids) == 160


def test_inbred_lines_may_oppose_the_parents_of_their_cross(check):
    rng = np.random.default_rng(0)
    pedigree = random_pedigree(rng, generations=2)
    dosages = 2 * (drop_genes(rng, pedigree[:40]) > rng.uniform(0, 2, (500, 40))).astype(float)
    for line, sire, dam in pedigree[40:].itertuples(index=False):
        dosages[line] = np.where(rng.random(500) < 0.5, dosages[sire], dosages[dam])
    checked = check(dosages, pedigree=pedigree)
    assert len(checked.genotypes.ids) == 80
    assert len(of_kind(checked.findings, "inbred line")) == 40


def test_duplicates_are_reported_and_stay(check, herd):
    _, dosages = herd
    rng = np.random.default_rng(1)
    for twin in ("T1", "T2"):
        dosages[twin] = dosages["A150"].mask(rng.random(500) < 0.05)
    dosages.loc["snp1", "T2"] = (dosages.loc["snp1", "A150"] + 1) % 3
    checked = check(dosages)
    duplicates = of_kind(checked.findings, "duplicate")
    assert duplicates["id"].tolist() == ["T1", "T2"]
    assert set(duplicates["finding"]) == {"duplicate genotypes: A150"}
    assert len(checked.genotypes.ids) == 162


@pytest.mark.parametrize(("first", "message"), [(0, "pairs of offspring and parent"), (120, "a correlation of")])
def test_shuffled_ids_are_refused(check, herd, first, message):
    pedigree, dosages = herd
    dosages = dosages.iloc[:, first:]
    assert len(check(dosages, pedigree=pedigree).genotypes.ids) == 160 - first
    dosages.columns = np.random.default_rng(0).permutation(dosages.columns)
    with pytest.raises(InputError, match=f"do not belong together.*{message}"):
        check(dosages, pedigree=pedigree)
    assert len(check(dosages, pedigree=pedigree, conflicts=1).genotypes.ids) == 160 - first


@pytest.mark.parametrize("case", ["founders", "shallow", "one family", "breeds", "ten markers", "noisy"])
def test_a_right_pedigree_that_says_little_is_not_refused(check, case):
    rng = np.random.default_rng(0)
    markers = {"ten markers": 10, "noisy": 120}.get(case, 500)
    sires = {"breeds": 100, "noisy": 100}.get(case, 5)
    breeds = [random_pedigree(rng, 200, 2, sires, prefix) for prefix in ("AB" if case == "breeds" else "A")]
    if case == "one family":
        breeds[0].loc[200:, ["sire", "dam"]] = ["A1", "A9"]
    dosages = pd.concat([drop_genes(rng, breed, markers).iloc[:, 200:] for breed in breeds], axis=1)
    pedigree = pd.concat(breeds, ignore_index=True)
    forgotten = {"founders": 0, "shallow": 210}.get(case, len(pedigree))
    pedigree.loc[forgotten:, ["sire", "dam"]] = "0"
    assert len(check(dosages, pedigree=pedigree).genotypes.ids) == dosages.shape[1]


# The reference data


def reference_set(folder):
    if folder.name == "course":
        source = GenotypeSource(path=folder / "marker.txt", map=folder / "chrmap.txt")
        pedigree = Source(path=folder / "pedigree.txt", columns=["id", "sire", "dam", "generation"])
        return read_genotypes([source]), read_pedigree(pedigree)
    genotypes = read_genotypes([GenotypeSource(path=folder / "genotypes.bed")])
    has_pedigree = (folder / "pedigree.csv").exists()
    return genotypes, read_pedigree(Source(path=folder / "pedigree.csv")) if has_pedigree else None


@pytest.mark.parametrize("name", ["course", "gblup", "mrode_tuned", "mrode_untuned", "msu_pig", "salmon", "wheat"])
def test_the_reference_sets_pass(shared, name):
    genotypes, pedigree = reference_set(shared / "data/genomic" / name)
    passed = check_genotypes(genotypes, Genomic(), pedigree).genotypes
    assert len(passed.ids) >= 0.99 * len(genotypes.ids)
    assert np.abs(passed.frequencies - 0.5).max() <= 0.45 + 1e-12


def test_real_fish_under_each_others_names_are_refused(shared):
    genotypes, pedigree = reference_set(shared / "data/genomic/salmon")
    shuffled = replace(genotypes, ids=genotypes.ids[np.random.default_rng(0).permutation(len(genotypes.ids))])
    with pytest.raises(InputError, match="do not belong together"):
        check_genotypes(shuffled, Genomic(), pedigree)


def test_a_set_in_two_formats_reads_the_same(shared):
    folder = shared / "data/genomic/gblup"
    from_text = read_genotypes([GenotypeSource(path=folder / "snp6.txt")])
    from_plink = read_genotypes([GenotypeSource(path=folder / "genotypes.bed")])
    assert list(from_text.ids) == list(from_plink.ids)
    np.testing.assert_array_equal(from_text.packed, from_plink.packed)
