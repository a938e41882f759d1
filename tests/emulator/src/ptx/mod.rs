//! PTX as text: its tokens, its syntax tree, and the source line of each instruction.

mod lexer;
mod parser;
pub mod source;
pub mod syntax;

pub use parser::parse;
