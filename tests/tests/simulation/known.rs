//! The faults that the product is known to have, and that the checker lets pass.
//!
//! Each is read in one place, in `accounts.rs`. The right balance passes too, so once a fault is
//! mended, delete its constant and the branch that reads it.

/// What runs while Redis fails never reaches Redis, unless its permit has a record.
pub(crate) const UNRECORDED_SPEND_IS_NOT_SENT: bool = true;

/// A call that ran is charged twice if Redis charged its check and the reply was lost for good.
pub(crate) const UNHEARD_CHECK_IS_CHARGED_AGAIN: bool = true;
