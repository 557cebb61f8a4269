//! Named limits, calendars and bans in `status`, `top` and `reset`.

use std::time::{Duration, SystemTime};

use ratelimit_core::{Limiter, ManualClock, Policy, RateContext, policy};
use ratelimit_tests::Redis;

use super::{Tool, charge};

const HOUR: Duration = Duration::from_hours(1);

static LOGIN: Policy =
    policy!(name = "login", per_user = sliding(1, "10m"), per_user = ban("1h", "5h"));

/// A limiter whose calls were made this long ago.
fn earlier(tool: &Tool, ago: Duration) -> Limiter {
    let clock = ManualClock::new();
    clock.set(SystemTime::now() - ago);
    tool.builder().clock(&clock).client_time(true).build().unwrap()
}

/// Gets the user banned, and gives the ban's length.
async fn offend(limiter: &Limiter, user: &str) -> Duration {
    let context = RateContext::new().user(user);
    charge(limiter, &LOGIN, &context, 1).await;
    limiter.check(&LOGIN, &context).await.unwrap_err().retry_after().unwrap()
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn named_limits_and_calendars_are_shown_and_cleared() {
    let redis = Redis::start();
    let (tool, ada) = (Tool::on(&redis.url()), RateContext::new().user("ada"));
    let second = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + 48 * HOUR).as_secs();
    let turn = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
    let policy = policy!(
        name = "chat",
        per_user = sliding(9, "1h", name = "requests"),
        per_user = sliding(900, "1h", name = "tokens", cost = 100),
        per_user = calendar(2, "month", anchor = turn),
    );
    charge(&tool.service(), &policy, &ada, 2).await;

    assert_eq!(tool.limits("top"), ["requests", "tokens", "user:calendar:month"]);
    assert_eq!(tool.column("status --user ada --limit tokens", "used"), [200]);
    tool.run("status --user ada").assert(1, &["user:calendar:month of policy chat is used up"]);
    let until = jiff::Timestamp::from_second(second.try_into().unwrap()).unwrap();
    assert_eq!(tool.json("status --user ada")["until"], until.to_string());

    tool.run("reset --user ada --limit user:calendar:month").assert(0, &["Cleared 1 counter"]);
    tool.run("reset --user ada --limit tokens").assert(0, &["Cleared 1 counter", "200/900"]);
    assert_eq!(tool.limits("status --user ada"), ["requests"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_period_that_is_only_remembered_is_not_in_use() {
    let redis = Redis::start();
    let (tool, turn) = (Tool::on(&redis.url()), SystemTime::now() - HOUR);
    let policy = policy!(name = "chat", per_user = calendar(1, "week", anchor = turn));
    charge(&earlier(&tool, 2 * HOUR), &policy, &RateContext::new().user("ada"), 1).await;
    for command in ["status --user ada", "top", "reset --user ada"] {
        tool.run(command).assert(0, &["no counter in use matches, of 1 scanned"]);
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_ban_is_shown_in_force_and_reset_forgets_its_steps_even_after_its_end() {
    let redis = Redis::start();
    let tool = Tool::on(&redis.url());
    offend(&tool.service(), "ada").await;
    for user in ["bob", "eve"] {
        offend(&earlier(&tool, 2 * HOUR), user).await;
    }

    let texts = ["until", "user:ban of policy login is a ban in force", "banned"];
    tool.run("status --user ada").assert(1, &texts);
    assert_eq!(tool.column("top --limit user:ban", "used"), [1]);
    tool.run("status --user bob").assert(0, &["no counter in use"]);

    tool.run("reset --user bob --dry-run").assert(0, &["Would lift 1 ban", "ban ended"]);
    tool.run("reset --user bob").assert(0, &["Lifted 1 ban and forgot the steps", "ban ended"]);
    tool.run("reset --user ada").assert(0, &["Lifted 1 ban", "banned"]);
    for (user, hours) in [("ada", 1), ("bob", 1), ("eve", 5)] {
        assert_eq!(offend(&tool.service(), user).await, hours * HOUR, "{user}");
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn lifting_only_a_ban_says_how_to_keep_it_from_starting_again() {
    let redis = Redis::start();
    let (tool, lift) = (Tool::on(&redis.url()), "reset --user ada --limit user:ban");
    let clear = "reset --user ada --policy login --limit user:sliding:10m";
    for user in ["ada", "bob", "o'neil;"] {
        offend(&tool.service(), user).await;
    }
    tool.run(lift).assert(0, &["the next call starts a new ban", &format!("`ratelimit {clear}`")]);
    let ada = RateContext::new().user("ada");
    let wait = tool.service().check(&LOGIN, &ada).await.unwrap_err().retry_after();
    assert_eq!(wait, Some(HOUR), "it was right");

    tool.run(clear).assert(0, &["Cleared 1 counter"]);
    assert_eq!(tool.run(lift).stderr, "");
    charge(&tool.service(), &LOGIN, &ada, 1).await;
    assert_eq!(tool.run("reset --user bob").stderr, "");
    tool.run("reset --user o'neil; --limit user:ban --dry-run")
        .assert(0, &[r"--user 'o'\''neil;' "]);
}
