//! Standard Kubernetes status conditions. Setting a condition to its current value does not change the status.

use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Type of the condition, such as Ready.
    #[serde(rename = "type")]
    pub condition_type: String,
    /// Status of the condition: True, False or Unknown.
    pub status: String,
    /// Machine-readable reason for the condition's status, in CamelCase.
    pub reason: String,
    /// Human-readable explanation of the condition's status.
    pub message: String,
    /// Time at which the condition's status last changed.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_transition_time: Timestamp,
    /// The metadata.generation that the condition describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True.as_str()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl ConditionStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

impl From<bool> for ConditionStatus {
    fn from(is_true: bool) -> Self {
        if is_true { Self::True } else { Self::False }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn get(&self, condition_type: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.condition_type == condition_type)
    }

    pub fn is_true(&self, condition_type: &str) -> bool {
        self.get(condition_type).is_some_and(Condition::is_true)
    }

    /// Adds or replaces a condition. Its transition time becomes `now` only if `status` differs from the previous
    /// status.
    pub fn set(
        &mut self,
        condition_type: &str,
        status: impl Into<ConditionStatus>,
        reason: impl ToString,
        message: impl Into<String>,
        now: Timestamp,
    ) {
        let status = status.into().as_str();
        let last_transition_time = match self.get(condition_type) {
            Some(previous) if previous.status == status => previous.last_transition_time,
            _ => now,
        };
        let condition = Condition {
            condition_type: condition_type.into(),
            status: status.into(),
            reason: reason.to_string(),
            message: message.into(),
            last_transition_time,
            observed_generation: None,
        };

        match self.0.iter_mut().find(|previous| previous.condition_type == condition_type) {
            Some(previous) => *previous = condition,
            None => self.0.push(condition),
        }
    }

    pub fn remove(&mut self, condition_type: &str) {
        self.0.retain(|condition| condition.condition_type != condition_type);
    }

    pub fn set_observed_generation(&mut self, generation: Option<i64>) {
        for condition in &mut self.0 {
            condition.observed_generation = generation;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_ready_conditions() -> Conditions {
        let mut conditions = Conditions::default();
        conditions.set("Ready", true, "First", "", Timestamp::UNIX_EPOCH);
        conditions
    }

    #[test]
    fn set_keeps_transition_time_if_status_is_unchanged() {
        let mut conditions = build_ready_conditions();

        conditions.set("Ready", true, "Second", "text", Timestamp::from_second(5).unwrap());

        let expected = json!([{
            "type": "Ready", "status": "True", "reason": "Second", "message": "text",
            "lastTransitionTime": "1970-01-01T00:00:00Z",
        }]);
        assert_eq!(json!(conditions), expected);
    }

    #[test]
    fn set_updates_transition_time_if_status_changes() {
        for (status, expected) in [(ConditionStatus::False, "False"), (ConditionStatus::Unknown, "Unknown")] {
            let mut conditions = build_ready_conditions();

            conditions.set("Ready", status, "Second", "", Timestamp::from_second(5).unwrap());

            let condition = conditions.get("Ready").unwrap();
            assert_eq!(condition.status, expected);
            assert_eq!(condition.last_transition_time.as_second(), 5);
        }
    }
}
