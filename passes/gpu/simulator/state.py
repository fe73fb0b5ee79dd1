"""The simulator's state, as its generated code sees it."""

from ....runtime.cuda.abi import Fault, Machine
from ... import lowlevel
from ...emit import Operand, Val, if_else

MACHINE = "stepwell_machine"


class State:
    """Indexed by `Machine`'s offsets."""

    def __init__(self) -> None:
        self.base = lowlevel.load(lowlevel.address_of(MACHINE), 0, "p")

    def __getitem__(self, field: Operand) -> Val:
        return lowlevel.load(self.base, field)

    def __setitem__(self, field: Operand, value: Operand) -> None:
        lowlevel.store(value, self.base, field)

    def address(self, field: Operand) -> Val:
        return lowlevel.at(self.base, field).convert("llvm.ptrtoint", lowlevel.type_of("i"))

    def fail_if(self, condition: Val, fault: Fault, offset: Operand = 0, limit: Operand = 0) -> None:
        """Only the first fault is kept."""

        def record() -> None:
            self[Machine.FAULT], self[Machine.FAULT_OFFSET], self[Machine.FAULT_LIMIT] = fault, offset, limit
            self[Machine.FAULT_BLOCK], self[Machine.FAULT_THREAD] = self[Machine.BLOCK], self[Machine.THREAD]

        if_else(condition & self.is_sound(), record)

    def is_sound(self) -> Val:
        return self[Machine.FAULT].eq(Fault.NONE)
