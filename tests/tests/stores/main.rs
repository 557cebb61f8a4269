//! Both stores against one set of scenarios, and against a model.

mod sliding;
