//! Compiles and runs the examples of the README and the manual.

#[doc = include_str!("../../README.md")]
mod readme {}
