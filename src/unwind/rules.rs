//! Finds the rules for one instruction in its function's unwind table, and applies them to a frame.
//!
//! `gimli` parses the table. Rules that are damaged, or need a register that a [`Cursor`] lacks, fail: a guess in their
//! place could skip a frame, and the stack would still pass for exact.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, Encoding, EndianSlice, EvaluationResult, Expression, Location,
    NativeEndian, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value,
};

use crate::arch::{self, FRAME_POINTER, HAS_LINK_REGISTER, RETURN_ADDRESS, STACK_POINTER};
use crate::cursor::{Cursor, Step};
use crate::eh_frame::Excerpt;

/// An expression may loop. Those that compilers and linkers write have about ten operations.
const MAX_OPERATIONS: u32 = 64;
const MAX_EXPRESSION_BYTES: usize = 256;

/// Reads a word of the thread's stack.
type Word<'a> = &'a mut dyn FnMut(u64) -> Option<u64>;

/// How to work out a number from a frame.
enum Formula {
    Register(Register, i64),
    /// An offset from the canonical frame address, which is the caller's stack pointer.
    Cfa(i64),
    Expression(Box<[u8]>, Encoding),
}

/// How to recover one of the caller's registers.
enum Rule {
    Undefined,
    Is(Formula),
    SavedAt(Formula),
}

pub(crate) struct Rules {
    cfa: Formula,
    frame_pointer: Rule,
    return_address: Rule,
    /// Whether signal handlers return to the function. Its caller has then been interrupted, maybe on another stack.
    is_signal_frame: bool,
}

impl Rules {
    /// `None` if the table is damaged, or the rules can work for no frame.
    pub fn find(table: &Excerpt, context: &mut UnwindContext<usize>, instruction: u64) -> Option<Self> {
        let (mut section, bases) = (EhFrame::new(&table.bytes, NativeEndian), BaseAddresses::default());
        section.set_vendor(arch::VENDOR);
        let bases = bases.set_eh_frame(table.address);
        let fde = section.fde_from_offset(&bases, EhFrameOffset(table.fde_at), EhFrame::cie_from_offset).ok()?;
        let row = fde.unwind_info_for_address(&section, &bases, context, instruction).ok()?;
        let expression = |expression: UnwindExpression<usize>| {
            let bytes = expression.get(&section).ok()?.0.slice();
            (bytes.len() <= MAX_EXPRESSION_BYTES).then(|| Formula::Expression(bytes.into(), fde.cie().encoding()))
        };
        let rule = |register| match row.register(register).unwrap_or(RegisterRule::SameValue) {
            RegisterRule::Undefined => Some(Rule::Undefined),
            RegisterRule::SameValue => Some(Rule::Is(Formula::Register(register, 0))),
            RegisterRule::Register(other) => Some(Rule::Is(Formula::Register(other, 0))),
            RegisterRule::Offset(offset) => Some(Rule::SavedAt(Formula::Cfa(offset))),
            RegisterRule::ValOffset(offset) => Some(Rule::Is(Formula::Cfa(offset))),
            RegisterRule::Expression(bytes) => expression(bytes).map(Rule::SavedAt),
            RegisterRule::ValExpression(bytes) => expression(bytes).map(Rule::Is),
            _ => None,
        };
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: register @ (STACK_POINTER | FRAME_POINTER), offset } => {
                Formula::Register(register, offset)
            }
            CfaRule::RegisterAndOffset { .. } => return None,
            CfaRule::Expression(bytes) => expression(bytes)?,
        };
        Some(Self {
            cfa,
            frame_pointer: rule(FRAME_POINTER)?,
            return_address: rule(RETURN_ADDRESS)
                .filter(|_| HAS_LINK_REGISTER || row.register(RETURN_ADDRESS).is_some())?,
            is_signal_frame: fde.is_signal_trampoline(),
        })
    }

    /// Whether the rules may find the frame through its frame pointer, as those of a realigned frame do too.
    pub fn use_frame_pointer(&self) -> bool {
        !matches!(self.cfa, Formula::Register(STACK_POINTER, _))
    }

    pub fn step(&self, frame: &Cursor, word: Word) -> Step {
        match self.return_address {
            Rule::Undefined => Step::First,
            _ => self.caller(frame, word).map_or(Step::Failed, Step::Caller),
        }
    }

    fn caller(&self, frame: &Cursor, word: Word) -> Option<Cursor> {
        // Only a frame that still has its return address in a register may take no room.
        let least = frame.stack_pointer.saturating_add(frame.link.is_none().into());
        let cfa = self.cfa.value(frame, None, word).filter(|&cfa| cfa >= least || self.is_signal_frame)?;
        let mut recover = |rule: &Rule, unchanged| match rule {
            Rule::Undefined => None,
            Rule::Is(formula) => formula.value(frame, Some(cfa), word),
            Rule::SavedAt(formula) => match formula.value(frame, Some(cfa), word)? {
                // An epilogue keeps the rule for a register that it has popped already.
                slot if slot < frame.stack_pointer => unchanged,
                // GCC also keeps the rule that a realigned frame has its caller's frame pointer where its own points.
                slot if slot >= cfa && !self.is_signal_frame => unchanged,
                slot => word(slot),
            },
        };
        let frame_pointer = recover(&self.frame_pointer, frame.frame_pointer.filter(|_| frame.is_interrupted));
        let address = recover(&self.return_address, frame.link).map(arch::without_signature);
        let address = address.filter(|&address| address != 0 || self.is_signal_frame)?;
        Some(Cursor { address, stack_pointer: cfa, frame_pointer, link: None, is_interrupted: self.is_signal_frame })
    }
}

impl Formula {
    /// `cfa` is `None` while the canonical frame address itself is being worked out.
    fn value(&self, frame: &Cursor, cfa: Option<u64>, word: Word) -> Option<u64> {
        let register = |register| match register {
            STACK_POINTER => Some(frame.stack_pointer),
            FRAME_POINTER => frame.frame_pointer,
            RETURN_ADDRESS if HAS_LINK_REGISTER => frame.link,
            RETURN_ADDRESS => Some(frame.address),
            _ => None,
        };
        let mut evaluation = match self {
            Self::Register(base, offset) => return register(*base)?.checked_add_signed(*offset),
            Self::Cfa(offset) => return cfa?.checked_add_signed(*offset),
            Self::Expression(bytes, encoding) => {
                Expression(EndianSlice::new(bytes, NativeEndian)).evaluation(*encoding)
            }
        };
        evaluation.set_max_iterations(MAX_OPERATIONS);
        cfa.into_iter().for_each(|cfa| evaluation.set_initial_value(cfa));
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register: wanted, .. } => {
                    evaluation.resume_with_register(Value::Generic(register(wanted)?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(word(address)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().last()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
