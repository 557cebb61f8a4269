//! Charges an admitted call more. An extension is decided as any call is.

use std::collections::BTreeMap;

use super::admitted::AdmittedCall;
use super::decision::refuse;
use super::pending::PendingDecision;
use super::permit::{Order, Permit, State};
use crate::Integer;
use crate::algorithm::Charge;
use crate::error::{Error, Reason};
use crate::policy::Number;

/// How much more is asked of each item, by its position in the call's plan.
type Amounts = BTreeMap<usize, u64>;

impl Permit {
    /// Charges more to the limits with these ids, all or nothing. The permit stays good either way.
    ///
    /// It first settles what has been [recorded](Self::record) above the charges so far. It has the
    /// numbers and options of the call itself, `wait` included. A ban refuses it, and it starts none.
    ///
    /// ```
    /// # use ratelimit_core::{Limiter, RateContext, policy};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), ratelimit_core::Error> {
    /// let chat = policy!(name = "chat", per_user = sliding(1_000, "1m", name = "tokens", cost = 400));
    /// let permit = Limiter::memory().check(&chat, &RateContext::new().user("ada")).await?;
    ///
    /// permit.extend([("tokens", 400)]).await?;
    /// assert!(permit.extend([("tokens", 400)]).await.unwrap_err().is_limited());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Limiter::check`](crate::Limiter::check), and if the policy has no limit on cost with
    /// one of the ids.
    pub fn extend<A, I, C>(
        &self,
        amounts: A,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'_, A, I, C>
    where
        A: IntoIterator<Item = (I, C)>,
        I: AsRef<str>,
        C: Integer,
    {
        let amounts = amounts.into_iter().map(|(id, cost)| (id.as_ref().into(), cost.to_number()));
        self.extend_by(amounts.collect())
    }

    pub(super) async fn extend_by(&self, amounts: Vec<(Box<str>, Number)>) -> Result<(), Error> {
        let call = match self.call.as_deref() {
            None => return Ok(()),
            Some(State::Admitted(call)) => call,
            Some(State::Undecided { orders, .. }) => {
                drop(orders.send(Order::Extend(amounts)));
                return Ok(());
            }
        };
        let (amounts, decision) = call.lock().ask_for(&amounts);
        let extension = decision.await?;
        let extension = extension.admitted().map(|extension| extension.lock());
        call.lock().take_over(&amounts, extension.as_deref());
        Ok(())
    }
}

impl AdmittedCall {
    fn ask_for(&mut self, amounts: &[(Box<str>, Number)]) -> (Amounts, PendingDecision) {
        let amounts = match self.sum(amounts) {
            Ok(amounts) => amounts,
            Err(problem) => {
                let error = Error::new(&self.plan.definition, Reason::Invalid(problem));
                let refusal = refuse(&self.plan.definition, &self.plan.options, error);
                return (Amounts::new(), PendingDecision::ready(refusal));
            }
        };
        self.settle_overspend();
        let mut extension = self.plan.sibling();
        for (at, item) in self.plan.items.iter().enumerate() {
            if let Some(cost) = amounts.get(&at).copied().or(item.is_ban().then_some(0)) {
                extension.add(item.limit, item.key, Charge { cost, ..item.charge });
            }
        }
        (amounts, self.engine.decide(&mut extension))
    }

    fn sum(&self, amounts: &[(Box<str>, Number)]) -> Result<Amounts, String> {
        let mut sums = Amounts::new();
        for (id, amount) in amounts {
            if let Some((at, amount)) = self.find(id, *amount)? {
                sums.entry(at)
                    .and_modify(|sum| *sum = sum.saturating_add(amount))
                    .or_insert(amount);
            }
        }
        Ok(sums)
    }

    /// Enters an extension's charges in this call's ledger. In shadow mode it may not be decided yet.
    fn take_over(&mut self, amounts: &Amounts, extension: Option<&Self>) {
        let plan = extension.map(|extension| &*extension.plan);
        for (at, amount) in amounts {
            let limit = self.plan.items[*at].limit;
            match plan.map(|plan| (plan, plan.items.iter().position(|item| item.limit == limit))) {
                // Shadow mode has let it through uncharged.
                Some((_, None)) => {}
                Some((plan, Some(own))) => self.ledger().extended(*at, *amount, Some((plan, own))),
                None => self.ledger().extended(*at, *amount, None),
            }
        }
        plan.inspect(|plan| self.plan.take_balances(plan));
    }
}
