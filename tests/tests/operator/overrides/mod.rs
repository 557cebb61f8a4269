//! Overrides: what they do, how they are written, and how they reload.

mod effects;
mod fleet;
mod large;
mod quotas;
mod reloading;
mod syntax;
