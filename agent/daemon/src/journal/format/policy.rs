//! Stored decisions of policy, and the answers that a plan carries out.

use hostler_core::policy;

use super::convert::{Stored, convert_struct, declare_struct, stored_enum, stored_struct};
use super::facts::Facts;
use super::values::Span;

stored_enum! {
    Hook for policy::Hook {
        Shutdown = "shutdown",
        Escalate = "escalate",
        Iso = "iso",
        Storage = "storage",
        Admit = "admit",
    }
}

stored_enum! {
    Method for policy::Method {
        Agent = "agent",
        Acpi = "acpi",
    }
}

stored_struct! {
    Graceful for policy::Graceful {
        methods: Vec<Method>,
        timeout: Span,
    } if_set {
        resend: Span,
    }
}

stored_struct! {
    Finding for policy::Finding {
        code: String,
        message: String,
    } if_set {
        expected: String,
        observed: String,
    }
}

stored_enum! {
    #[serde(tag = "answer")]
    Answer for policy::Answer {
        Refuse = "refuse",
        Hibernate = "hibernate",
        Graceful(how: Graceful) = "graceful",
        Force = "force",
        GiveUp = "give-up",
        Wait { timeout: Span } = "wait",
        NextBoot = "next-boot",
        Live = "live",
        ForceTray = "force-tray",
        Restart = "restart",
        Pass = "pass",
        Fail { findings: Vec<Finding> } = "fail",
        Allow = "allow",
        Abstain = "abstain",
    }
}

declare_struct! {
    /// serde cannot refuse unknown keys beside a flattened field, so only the golden data guards the optional ones.
    Vote {
        plugin: String,
        sha256: String,
        bundled: bool,
        monitor: bool,
        failed: bool,
        #[serde(flatten)]
        answer: Answer,
        reason: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        logs: Vec<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        warnings: Vec<String>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        overridable: bool,
    } if_set {
        overridden: String,
    }
}

convert_struct! {
    Vote for policy::Vote { plugin, sha256, bundled, monitor, failed, answer, reason, logs, warnings, overridable, overridden, }
}

stored_struct! {
    Decision for policy::Decision {
        hook: Hook,
        snapshot: Facts,
        votes: Vec<Vote>,
        verdict: Answer,
        plugin: Option<String>,
        reason: String,
        preview: bool,
    }
}

declare_struct! {
    #[serde(deny_unknown_fields)]
    ForcePermit {
        plugin: String,
        reason: String,
    }
}

impl Stored for ForcePermit {
    type Core = policy::ForcePermit;

    fn store(permit: &Self::Core) -> Self {
        let (plugin, reason) = permit.clone().into_parts();
        Self { plugin, reason }
    }

    fn load(self) -> Self::Core {
        let Self { plugin, reason } = self;
        policy::ForcePermit::restore(plugin, reason)
    }
}
