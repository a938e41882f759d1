//! A sweep of your own: many small nets, trained side by side in the fused kernels, on a loss that
//! you write once as a function of one row.
//!
//! - [`Engine::train`](crate::Engine::train) takes plain arrays, and nets that differ in their shapes,
//!   rates, decays, starts and knobs. [`Net::to_safetensors`] gives PyTorch their weights.
//! - [`Engine::sweep`](crate::Engine::sweep) takes a [`Table`](crate::Table), which it standardises, and
//!   one model for each knob. [`Engine::certify`](crate::Engine::certify) makes a policy of the best.
//!
//! ```
//! use bracket_engine::Engine;
//! use bracket_engine::sweep::{Answers, Array, Loss, Member, Model, Net, Sizes, Training};
//!
//! let focal = Loss::trace(Sizes { outputs: 2, targets: 0, knobs: 1 }, |z, answer, knob| {
//!     let log_p = z.log_softmax().at(answer);
//!     -(1.0 - log_p.exp()).pow(knob) * log_p
//! })?;
//! let net = Net::new(&Model::flat(1).linear(8).relu().linear(2), 0)?;
//! let members = [0.0, 1.0, 2.0].map(|knob| {
//!     let mut member = Member::new(net.clone(), &focal);
//!     member.knobs = vec![knob];
//!     member
//! });
//! let (rows, answers) = (Array::new(&[-1.0, 1.0], 1)?, Answers::Classes(&[0, 1]));
//! let outcomes = Engine::open("cpu")?.train(rows, answers, &members, &Training::default())?;
//! assert!(outcomes.iter().all(|outcome| outcome.losses[19] < outcome.losses[0]));
//! # Ok::<(), bracket_engine::Error>(())
//! ```

mod array;
mod dual;
mod loss;
mod model;
mod net;
mod tables;
mod tracing;
mod train;

pub use array::{Array, GpuArray, GpuLogits, Logits};
pub use dual::Dual;
pub use loss::{Loss, Sizes};
pub use model::Model;
pub use net::Net;
pub use tables::{Schedule, Score, Trained};
pub use train::{Answers, Member, Outcome, Training};
