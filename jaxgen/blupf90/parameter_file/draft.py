"""What a parameter file says, in BLUPF90's terms. Columns go by their position, from 1, and 0 is no column."""

from dataclasses import dataclass, field

from jaxgen.blupf90.parameter_file.blocks import Block
from jaxgen.spec.model import MAX_TRAITS

DAM = -1
"""The position of a column that the data lack: each animal's dam, which renumf90 takes from the pedigree."""


@dataclass(frozen=True)
class Effect:
    """Each trait's column of classes and of a covariate. With both, the covariate is nested in the classes.

    `number` is the effect's place in BLUPF90's solutions. Only a renumbered file states the number of `levels`.
    """

    block: Block
    number: int
    classes: list[int]
    covariates: list[int]
    has_numeric_classes: bool
    levels: int | None = None

    def acts_on(self, trait: int) -> bool:
        columns = self.covariates if any(self.covariates) else self.classes
        return columns[trait] != 0


@dataclass(frozen=True)
class PedigreeFile:
    """`positions` are those of 'id', 'sire', and 'dam' or 'mgs', and then of any other columns that matter.

    `inbreeding` says how it enters A⁻¹: 'ignored', from the 'pedigree', from a 'file', or through each row's 'code'.
    `groups` says how unknown parents are grouped: 'unlisted' in a renumbered file, or else as UPG_TYPE does.
    """

    file: Block
    positions: dict[str, int]
    inbreeding: str
    inbreeding_block: Block
    groups: str = ""
    groups_block: Block | None = None
    skip: int = 0
    depth: int = 0

    @property
    def second_parent(self) -> str:
        return "mgs" if "mgs" in self.positions else "dam"


@dataclass(frozen=True)
class RandomGroup:
    """Random effects with one covariance matrix, whose rows go by effect, and by trait within an effect.

    Their levels are related by a pedigree, by a user's file, or not at all.
    """

    block: Block
    effects: list[Effect]
    covariances: Block | None
    pedigree: PedigreeFile | None = None
    user_file: Block | None = None
    is_user_file_inverse: bool = True


@dataclass
class Options:
    """What the OPTION lines change. A trait without `categories` has 0 of them."""

    categories: list[int]
    are_variances_known: bool = False
    are_groups_random: bool = False
    removes_empty_rows: bool = False
    missing: float = 0
    longest_label: int = 20
    seed: int | None = None
    thresholds: Block | None = None
    residual_classes: Block | None = None
    residual_covariates: Block | None = None
    residual_coefficients: Block | None = None
    functions: list[Block] = field(default_factory=list)


@dataclass
class Draft:
    """A model while it is being converted, and the `notes` that its user should read."""

    is_renumbered: bool
    data_file: Block
    traits_block: Block
    traits: list[int]
    weights_block: Block | None
    residual: Block
    skip: int = 0
    combined: dict[int, Block] = field(default_factory=dict)
    fixed: list[Effect] = field(default_factory=list)
    random: list[RandomGroup] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    options: Options = field(init=False)

    def __post_init__(self) -> None:
        if len(self.traits) > MAX_TRAITS:
            raise self.traits_block.problem(f"jaxgen fits {MAX_TRAITS} traits at most. Leave some out.")
        if 0 in self.traits or len(set(self.traits)) < len(self.traits):
            raise self.traits_block.problem("Each trait needs a column of its own. Correct the positions.")
        self.options = Options(categories=[0] * len(self.traits))

    @property
    def trait_names(self) -> list[str]:
        return [f"y{trait + 1}" for trait in range(len(self.traits))]

    @property
    def weights(self) -> list[int]:
        """Each trait's column."""
        if self.weights_block is None:
            return [0] * len(self.traits)
        columns = self.weights_block.whole_numbers()
        if len(columns) == 1:
            return columns * len(self.traits)
        if len(columns) != len(self.traits):
            raise self.weights_block.problem("Give one column, or one for each trait.")
        return columns

    @property
    def effects(self) -> list[Effect]:
        return [*self.fixed, *(effect for group in self.random for effect in group.effects)]

    def note(self, block: Block, text: str) -> None:
        note = f"Line {block.number}, {block}: {text}"
        if note not in self.notes:
            self.notes.append(note)
