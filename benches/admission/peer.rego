# The benchmark's guardrail, as near as string matching gets. It cannot see that one wildcard
# reaches another, weigh a Deny or a condition, or find an escalation path.
package system

statements := input.request.object.spec.PolicyDocument.Statement

ceiling := [
	{"actions": ["s3:Get*", "s3:List*", "s3:PutObject", "s3:DeleteObject"], "resource": "arn:aws:s3:::acme-%s"},
	{"actions": ["sqs:SendMessage", "sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:Get*"], "resource": "arn:aws:sqs:us-west-2:123456789012:%s."},
	{"actions": ["dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:Query"], "resource": "arn:aws:dynamodb:us-west-2:123456789012:table/%s."},
	{"actions": ["secretsmanager:GetSecretValue"], "resource": "arn:aws:secretsmanager:us-west-2:123456789012:secret:%s/"},
]

forbidden := {"kms:ScheduleKeyDeletion", "s3:PutBucketPolicy", "s3:DeleteBucket"}

granted(action, resource) if {
	some grant in ceiling
	startswith(resource, sprintf(grant.resource, [input.request.namespace]))
	some pattern in grant.actions
	glob.match(pattern, null, action)
}

deny contains sprintf("%s on %s is above the ceiling", [action, resource]) if {
	some statement in statements
	statement.Effect == "Allow"
	some action in statement.Action
	some resource in statement.Resource
	not granted(action, resource)
}

deny contains sprintf("%s is forbidden", [action]) if {
	some statement in statements
	some action in statement.Action
	action in forbidden
}

main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": {
		"uid": input.request.uid,
		"allowed": count(deny) == 0,
		"status": {"message": concat("; ", deny)},
	},
}
