//! The ResNet op scores one residual net whose batch norms are folded in.

use crate::error::Result;
use crate::nn::{Net, Node};
use crate::ops::batch::Scores;
use crate::ops::gemm;
use crate::ops::resnet::{self, ResnetInference};
use crate::runtime::{Context, Op};
use crate::train::Rows;

fn folded(net: &Net) -> Option<resnet::Resnet> {
    let [Node::Standardise(channels), rest @ ..] = &net.architecture.layers[..] else {
        return None;
    };
    let mut starts = net.tensors.chunks(2).map(|pair| (pair[0].start, pair[1].start));
    let (head, body) = match rest {
        [body @ .., Node::Mean(_), Node::Gemm(head)] => (Some(head.filters), body),
        [body @ .., Node::Mean(_)] => (None, body),
        _ => return None,
    };
    let mut convs = Vec::new();
    for (at, node) in body.iter().enumerate().filter(|(_, node)| **node != Node::Fork) {
        let &Node::Folded { geometry, shortcut } = node else { return None };
        if shortcut.is_some() && body[at.checked_sub(2)?] != Node::Fork {
            return None;
        }
        let (weights, bias) = starts.next()?;
        convs.push(resnet::Conv { geometry, weights, bias, has_shortcut: shortcut.is_some() });
    }
    let head = head.zip(starts.next());
    let head = head.map(|(outputs, (weights, bias))| resnet::Head { outputs, weights, bias });
    let (parameters, channels) = (net.parameters.clone(), (*channels).try_into().ok()?);
    (net.models == 1).then_some(resnet::Resnet { parameters, channels, convs, head })
}

/// The precision must have a variant that takes it. A user who pins the convolutions wants to see
/// them run.
pub(super) fn score(
    context: &Context,
    rows: &Rows,
    net: &Net,
    scores: &Scores,
) -> Result<Option<Box<dyn Op>>> {
    let wanted = context.is_pinned(&resnet::INFO) || !context.is_pinned(&gemm::PADDED_CONV[0]);
    let Some(net) = folded(net).filter(|_| wanted) else { return Ok(None) };
    let Some(op) = ResnetInference::new(&context.device, rows.images(), net, scores)? else {
        return Ok(None);
    };
    Ok(context.choose_if_any(&op)?.map(|_| Box::new(op) as _))
}
