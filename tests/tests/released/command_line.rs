//! Each build's `ratelimit` program, on the counters that the other build wrote.

use std::time::{Duration, Instant};

use ratelimit_tests::GENEROUS;

use crate::call::{Call, KINDS, Limit};
use crate::deployment::{Build, Deployment, Order};

in_both_orders!(
    it_lists_and_resets_the_other_builds_counters,
    a_shared_override_reaches_the_other_build
);

fn it_lists_and_resets_the_other_builds_counters(order: Order) {
    let deployment = Deployment::start();
    let [writer, reader] = order.builds();
    let mut peer = deployment.peer(writer);

    for user in ["ada", "67e55044-10b1-426f-9247-bb680e5fe0c8", &"x".repeat(65)] {
        let call = Call::new(KINDS.map(|kind| Limit::new(kind, 3))).with("user", user);
        peer.admit(&call);

        // Whatever else the writer keeps in Redis must not show as a counter.
        assert_eq!(deployment.command_line(reader, &["top"])["total"], 5);
        let status = deployment.command_line(reader, &["status", "--user", user]);
        let counters = status["counters"].as_array().unwrap();
        assert_eq!(counters.len(), 5, "{status:#}");
        for counter in counters {
            assert_eq!([&counter["number"], &counter["used"]], [3, 1], "{counter}");
        }

        deployment.command_line(reader, &["reset", "--user", user]);
        assert_eq!(peer.remaining(&call), [3; 5]);
    }
}

fn a_shared_override_reaches_the_other_build(order: Order) {
    let deployment = Deployment::start();
    let [writer, reader] = order.builds();
    let set = "set --policy shared --user ada --limit user:sliding:365d=7 --for 1h --force";
    deployment.command_line(writer, &set.split(' ').collect::<Vec<_>>());

    let (mut peer, call) = (deployment.peer(reader), Call::new([Limit::new("sliding", 3)]));
    let start = Instant::now();
    while peer.remaining(&call) != [7] {
        assert!(start.elapsed() < GENEROUS, "the override did not arrive");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn the_released_program_passes_over_markers_and_debts() {
    let deployment = Deployment::start();
    let mut peer = deployment.peer(Build::Today);
    let allowing = |number| Call::new([Limit::new("bucket", number)]);
    let permit = peer.admit(&allowing(10));
    peer.settle(permit, 8);
    peer.deny(&allowing(2));
    let keys = deployment.redis.keys().concat();
    assert!(keys.contains(":debt:") && keys.contains(":m:"), "{keys}");

    assert_eq!(deployment.command_line(Build::Released, &["top"])["total"], 1);
    deployment.command_line(Build::Released, &["reset", "--user", "ada"]);
    assert_eq!(peer.remaining(&allowing(10)), [10]);
}
