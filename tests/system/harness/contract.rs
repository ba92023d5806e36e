//! Holds every answer that a test gets from a gateway against docs/openapi.yaml.

use std::sync::LazyLock;

use reqwest::{Method, header::HeaderMap};
use serde_json::Value;

pub static CONTRACT: LazyLock<Value> =
    LazyLock::new(|| serde_norway::from_str(include_str!("../../../docs/openapi.yaml")).unwrap());

/// The contract's path that a request's is a case of.
pub fn template(path: &str) -> Option<&'static String> {
    let parts: Vec<&str> = path.split('?').next().unwrap().split('/').collect();
    let fits = |template: &&String| {
        template.split('/').count() == parts.len()
            && template.split('/').zip(&parts).all(|(wanted, part)| wanted.starts_with('{') || wanted == *part)
    };
    CONTRACT["paths"].as_object().unwrap().keys().find(fits)
}

fn resolved(node: &'static Value) -> &'static Value {
    node["$ref"].as_str().map_or(node, |pointer| CONTRACT.pointer(&pointer[1..]).unwrap())
}

fn check_value(schema: &'static Value, value: &Value) {
    let schema = resolved(schema);
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| check_value(&schema["items"], item));
            "array"
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| check_value(schema["properties"].get(name).expect(name), field));
            let mut required = schema["required"].as_array().into_iter().flatten();
            assert_eq!(required.find(|name| !fields.contains_key(name.as_str().unwrap())), None, "{value}");
            "object"
        }
    };
    assert!(
        schema["type"] == kind || schema["type"].as_array().is_some_and(|kinds| kinds.contains(&kind.into())),
        "{value} is no {schema}"
    );
    assert!(schema["enum"].as_array().is_none_or(|values| values.contains(value)), "{value} is no {schema}");
}

pub fn check(method: &Method, path: &str, code: u16, headers: &HeaderMap, body: &Value) {
    let Some(operation) =
        template(path).and_then(|template| CONTRACT["paths"][template].get(method.as_str().to_lowercase()))
    else {
        return assert!([404, 405].contains(&code), "{method} {path} is not in the contract");
    };
    let response = &operation["responses"][code.to_string()];
    assert!(response.is_object(), "the contract has no {code} for {method} {path}");
    let response = resolved(response);
    for name in response["headers"].as_object().into_iter().flat_map(|headers| headers.keys()) {
        assert!(headers.contains_key(name), "{method} {path} gave no {name}");
    }
    response["content"].get("application/json").into_iter().for_each(|content| check_value(&content["schema"], body));
}
