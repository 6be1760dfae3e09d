//! The fields of a JSON reply.

use serde_json::Value;

/// The path and type of every value in `reply`, such as `.steps[].kind: string`.
pub fn json_fields(reply: &Value) -> Vec<String> {
    let mut fields = Vec::new();
    add_fields(&mut fields, "", reply);
    fields
}

fn add_fields(fields: &mut Vec<String>, path: &str, value: &Value) {
    match value {
        // A null says nothing about the type that the field has when it is set.
        Value::Null => {}
        Value::Bool(_) => fields.push(format!("{path}: boolean")),
        Value::Number(_) => fields.push(format!("{path}: number")),
        Value::String(_) => fields.push(format!("{path}: string")),
        Value::Array(items) => {
            fields.push(format!("{path}: list"));
            for item in items {
                add_fields(fields, &format!("{path}[]"), item);
            }
        }
        Value::Object(members) => {
            fields.push(format!("{path}: object"));
            for (key, member) in members {
                add_fields(fields, &format!("{path}.{key}"), member);
            }
        }
    }
}
