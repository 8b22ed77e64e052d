"""Reading a GPU's machine code for one known miscompilation: a read of an unwritten register.

ptxas 12.8 made Hopper kernels that passed such uniform registers to the tensor cores.
"""

import re
from typing import NamedTuple

_LINE = re.compile(r"^\s+/\*(\w{4,})\*/\s+(@!?U?P\w+ +)?([A-Z][\w.]*) *(.*?) *;", re.MULTILINE)
_PREDICATE_FIRST = re.compile(r"^U?P\w, ")


class Instruction(NamedTuple):
    address: int
    guarded: bool
    opcode: str
    operands: str

    def uniform_registers(self):
        """Bit masks of those that it writes and reads."""
        # Half of a descriptor is unused when an operand is in ordinary registers.
        text = re.sub(r"gdesc\[\w+\]", "", self.operands)
        if self.opcode.startswith(("R2UR", "ULOP3")):
            text = _PREDICATE_FIRST.sub("", text)
        masks = [1 << int(number) for number in re.findall(r"UR(\d+)", text)]
        written = masks.pop(0) if re.match(r"UR\d+(,|$)", text) else 0
        width = 15 if ".128" in self.opcode else 3 if re.search(r"\.64|WIDE", self.opcode) else 1
        return written * width, sum(set(masks))

    def successors(self, following):
        if self.opcode.startswith("BRA"):
            target = int(re.findall(r"0x\w+", self.operands)[-1], 16)
            return [target, following] if self.guarded or "," in self.operands else [target]
        return [] if self.opcode == "EXIT" and not self.guarded else [following]


def instructions(listing):
    return [
        Instruction(int(address, 16), bool(guard), opcode, operands)
        for address, guard, opcode, operands in _LINE.findall(listing)
    ]


def unwritten_reads(code):
    """The instructions that some path reaches without writing a uniform register that they read."""
    at = {instruction.address: instruction for instruction in code}
    written_before, pending = {0: 0}, {0}
    while pending:
        address = min(pending)
        pending.remove(address)
        written = written_before[address] | at[address].uniform_registers()[0]
        for successor in at.keys() & at[address].successors(address + 16):
            on_every_path = written & written_before.get(successor, written)
            if on_every_path != written_before.get(successor):
                written_before[successor] = on_every_path
                pending.add(successor)
    reads = [at[a] for a, known in written_before.items() if at[a].uniform_registers()[1] & ~known]
    return [read for read in reads if not _only_pads_a_pair(read, code)]


def _only_pads_a_pair(read, code):
    """A lone number is narrowed as half of a pair, and ptxas takes anything for the other half."""
    if read.opcode != "IMAD.U32":
        return False
    copy = read.operands.split(",")[0]
    uses = (i for i in code if i.address > read.address and re.search(rf"\b{copy}\b", i.operands))
    use = next(uses, read)
    return use.opcode.startswith("F2FP") and use.operands.split(", ")[1] == copy
