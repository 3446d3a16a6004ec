//! The handlers of an admission and a conversion webhook, and a CRD with rules.

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kube;
use kube::{
    CustomResource, CustomResourceExt, KubeSchema, ResourceExt,
    core::{
        DynamicObject, Status,
        admission::{
            AdmissionRequest, AdmissionResponse, AdmissionReview, META_API_VERSION_V1, META_KIND, Operation,
        },
        conversion::{ConversionRequest, ConversionResponse, ConversionReview},
    },
};

fn admit(review: AdmissionReview<ConfigMap>) -> Result<AdmissionReview<DynamicObject>> {
    let request: AdmissionRequest<_> = match review.try_into() {
        Ok(request) => request,
        Err(error) => return Ok(AdmissionResponse::invalid(error.to_string()).into_review()),
    };
    let mut response = AdmissionResponse::from(&request);
    response.audit_annotations.insert("resource".into(), request.resource.resource.clone());
    if request.operation == Operation::Delete {
        let name = request.old_object.map(|map| map.name_any()).unwrap_or_default();
        return Ok(response.deny(format!("{name} stays")).into_review());
    }
    response.warnings = Some(vec![format!("{:?} {}", request.user_info.username, request.dry_run)]);
    let patch: json_patch::Patch =
        serde_json::from_value(json!([{ "op": "add", "path": "/data", "value": {} }]))?;
    Ok(response.with_patch(patch)?.into_review())
}

#[test]
fn answers_admission_reviews() -> Result<()> {
    let answer = |request: Value| {
        let review = json!({ "apiVersion": META_API_VERSION_V1, "kind": META_KIND, "request": request });
        admit(serde_json::from_value(review)?)
    };
    let request = |operation: &str, field: &str| {
        json!({
            "uid": "7",
            "kind": { "group": "", "version": "v1", "kind": "ConfigMap" },
            "resource": { "group": "", "version": "v1", "resource": "configmaps" },
            "operation": operation,
            "userInfo": { "username": "ann" },
            field: { "metadata": { "name": "menu" } },
        })
    };
    let patched = answer(request("CREATE", "object"))?;
    let (wire, response) = (json!(patched), patched.response.unwrap());
    assert_eq!(
        (&wire["kind"], &wire["response"]["patchType"]),
        (&json!("AdmissionReview"), &json!("JSONPatch"))
    );
    assert_eq!(wire["response"]["auditAnnotations"]["resource"], "configmaps");
    assert_eq!((response.allowed, response.uid.as_str()), (true, "7"));
    assert_eq!(response.warnings.unwrap(), ["Some(\"ann\") false"]);
    assert_eq!(serde_json::from_slice::<Value>(&response.patch.unwrap())?[0]["path"], "/data");

    let denied = json!(answer(request("DELETE", "oldObject"))?)["response"].take();
    assert_eq!((&denied["allowed"], &denied["status"]), (&json!(false), &json!({ "message": "menu stays" })));
    let invalid = answer(Value::Null)?.response.unwrap();
    assert_eq!((invalid.allowed, invalid.result.reason.as_str()), (false, "InvalidRequest"));
    Ok(())
}

#[test]
fn answers_conversion_reviews() -> Result<()> {
    let types = json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview" });
    let mut review = types.clone();
    review["request"] = json!({ "uid": "7", "desiredAPIVersion": "example.com/v2", "objects": [{}] });
    let request = ConversionRequest::from_review(serde_json::from_value::<ConversionReview>(review)?)?;
    let objects =
        request.objects.iter().map(|_| json!({ "apiVersion": request.desired_api_version })).collect();
    let mut expected = types.clone();
    expected["response"] = json!({ "uid": "7", "result": { "status": "Success" }, "convertedObjects": [{ "apiVersion": "example.com/v2" }] });
    assert_eq!(
        json!(ConversionResponse::for_request(request.clone()).success(objects).into_review()),
        expected
    );

    let failed: ConversionReview =
        ConversionResponse::from(request).failure(Status::failure("no", "Lossy")).into();
    assert_eq!(failed.response.unwrap().result.message, "no");
    assert!(ConversionRequest::try_from(serde_json::from_value::<ConversionReview>(types)?).is_err());
    assert!(ConversionResponse::invalid(Status::failure("empty", "")).uid.is_empty());
    Ok(())
}

#[derive(CustomResource, KubeSchema, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "compat.example.com", version = "v1", kind = "Fern", validation = "has(self.spec)")]
#[x_kube(validation = ("self.fronds < 9", "too many"))]
#[serde(rename_all = "camelCase")]
struct FernSpec {
    #[x_kube(validation = Rule::new("self > 1").message(Message::Expression("'few'".into())).reason(Reason::FieldValueForbidden))]
    #[x_kube(validation = Rule::new("self >= oldSelf.orValue(0)").optional_old_self(true).field_path(".a"))]
    fronds: i32,
    #[x_kube(merge_strategy = ListMerge::Set)]
    common_names: Vec<String>,
    #[x_kube(merge_strategy = MapMerge::Atomic)]
    tags: std::collections::BTreeMap<String, String>,
}

#[test]
fn writes_rules_into_a_crd() {
    let root = json!(Fern::crd().spec.versions[0].schema)["openAPIV3Schema"].take();
    let (spec, fields) = (&root["properties"]["spec"], &root["properties"]["spec"]["properties"]);
    assert_eq!(root["x-kubernetes-validations"], json!([{ "rule": "has(self.spec)" }]));
    assert_eq!(
        spec["x-kubernetes-validations"],
        json!([{ "rule": "self.fronds < 9", "message": "too many" }])
    );
    let rules = json!([
        { "rule": "self > 1", "messageExpression": "'few'", "reason": "FieldValueForbidden" },
        { "rule": "self >= oldSelf.orValue(0)", "optionalOldSelf": true, "fieldPath": ".a" },
    ]);
    assert_eq!(fields["fronds"]["x-kubernetes-validations"], rules);
    assert_eq!(fields["commonNames"]["x-kubernetes-list-type"], "set");
    assert_eq!(fields["tags"]["x-kubernetes-map-type"], "atomic");
}
