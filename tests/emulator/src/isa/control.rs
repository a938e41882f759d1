//! Branches, calls and barriers.

use super::print;
use crate::decode::{Decoder, Result, Symbol};
use crate::kernel::{Action, Class, Reduction};
use crate::machine::{FaultKind, fault};
use crate::ptx::syntax::{Operand, Type};

const U32: Type = Type::U(32);

pub fn jump(d: &mut Decoder<'_, '_>) -> Result {
    d.has("uni");
    match d.opcode {
        "bra" => {
            let name = d.name(0)?;
            d.act(Action::Branch(d.builder.label(name)?), &[], &[])
        }
        "brx" => {
            d.require(&["idx"])?;
            let (index, name) = (d.source(0, U32)?, d.name(1)?);
            let Symbol::Labels(labels) = d.builder.symbol(name)? else {
                return Err(format!("a form in which {name} is no .branchtargets"));
            };
            d.act(Action::Switch(labels), &[], &[index])
        }
        "ret" => d.act(d.builder.return_label().map_or(Action::Exit, Action::Branch), &[], &[]),
        "exit" => d.act(Action::Exit, &[], &[]),
        _ => d.compute(&[], &[], |_, _, mask| {
            fault(
                FaultKind::Other,
                mask.trailing_zeros() as usize,
                "a trap",
                "the kernel gave up".into(),
            )
        }),
    }
}

/// `call (results), name, (arguments)`, in which either list may be left out.
pub fn call(d: &mut Decoder<'_, '_>) -> Result {
    d.has("uni");
    let name_at = usize::from(matches!(d.operand(0)?, Operand::List(_)));
    let name = d.name(name_at)?;
    if d.operand_count() > name_at + 2 {
        return Err("a call through a pointer".into());
    }
    let mut operands = Vec::new();
    for list in (0..d.operand_count()).filter(|&index| index != name_at) {
        operands.extend(d.elements(list)?);
    }
    match name {
        "vprintf" | "__assertfail" => print::call(d, name, &operands),
        _ => d.inline(name, &operands),
    }
}

pub fn barrier(d: &mut Decoder<'_, '_>) -> Result {
    d.has("cta");
    let aligned = d.has("aligned") || d.opcode == "bar";
    let (in_warp, kind) = (d.has("warp"), d.require(&["sync", "arrive", "red"])?);
    if kind == "sync" && d.is_dropped() {
        return d.nothing();
    }
    if in_warp {
        let members = d.source(0, U32)?;
        return d.act(Action::SyncWarp, &[], &[members]);
    }

    d.class = Class::Barrier;
    let (mut reduction, mut written, mut read) = (None, Vec::new(), Vec::new());
    if kind == "red" {
        let (how, of) = match (d.require(&["popc", "and", "or"])?, d.next_type()?) {
            ("popc", U32) => (Reduction::Count, U32),
            ("and", Type::Pred) => (Reduction::All, Type::Pred),
            ("or", Type::Pred) => (Reduction::Any, Type::Pred),
            _ => return super::unsupported_type(),
        };
        reduction = Some(how);
        read.push(d.source(d.operand_count().saturating_sub(1), Type::Pred)?);
        written.push(d.result(of)?);
    }
    let first = written.len();
    let has_count = d.operand_count() > 2 * first + 1;
    read.push(d.source(first, U32)?);
    read.push(if has_count { d.source(first + 1, U32)? } else { d.literal(U32, 0) });
    d.act(Action::Barrier { aligned, waits: kind != "arrive", reduction }, &written, &read)
}
