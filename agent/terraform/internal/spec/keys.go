package spec

import (
	"encoding/json"
	"fmt"
	"maps"

	"google.golang.org/protobuf/encoding/protojson"

	v1 "hostler/terraform/internal/gen/hostler/v1"
	"hostler/terraform/internal/values"
)

// Keys is a spec in the form of a JSON spec file. A key that is not given is absent.
type Keys map[string]any

// The message wraps these in `items`, because an empty one differs from an omitted one.
var wrapped = []string{"labels", "networks", "cdroms", "shares", "ssh_keys"}

// Of takes the keys that a configuration or a state gives, and leaves out those that are not wholly known.
func Of(object values.Object) Keys {
	keys := Keys{}
	for _, name := range Names {
		if value := object.Plain(name); value != nil {
			keys[name] = value
		}
	}
	// The agent would reject a URL without its digest, and a digest without its image.
	imageKeys := []string{"image", "image_sha256", "image_sha512", "image_checksums"}
	if len(object.Unknown(imageKeys...)) > 0 {
		for _, key := range imageKeys {
			delete(keys, key)
		}
	}
	return keys
}

// FromMessage takes the keys that the agent has recorded.
func FromMessage(message *v1.Spec) (Keys, error) {
	encoded, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
	if err != nil {
		return nil, err
	}
	var keys Keys
	if err := json.Unmarshal(encoded, &keys); err != nil {
		return nil, err
	}
	for _, name := range wrapped {
		if wrapper, isGiven := keys[name].(map[string]any); isGiven {
			keys[name] = wrapper["items"]
			keys.fillIfEmpty(name)
		}
	}
	return keys, nil
}

// Message fails for a value that the message cannot hold, such as a negative number.
func (k Keys) Message() (*v1.Spec, error) {
	fields := maps.Clone(k)
	for _, name := range wrapped {
		if items, isGiven := fields[name]; isGiven {
			fields[name] = map[string]any{"items": items}
		}
	}
	encoded, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	var message v1.Spec
	if err := protojson.Unmarshal(encoded, &message); err != nil {
		return nil, fmt.Errorf("a number is not whole or out of range, or a list has a null in it: %w", err)
	}
	return &message, nil
}

// Serials are those of the disks.
func (k Keys) Serials() []string {
	return k.textsInList("disks", "serial")
}

// ISOs are the names in the CD drives.
func (k Keys) ISOs() []string {
	return k.textsInList("cdroms", "iso")
}

func (k Keys) textsInList(list, key string) []string {
	var texts []string
	for _, item := range k.list(list) {
		if text := textAt(item, key); text != "" {
			texts = append(texts, text)
		}
	}
	return texts
}

func (k Keys) list(name string) []any {
	items, _ := k[name].([]any)
	return items
}

// fillIfEmpty gives a list or the labels an empty value in place of none.
func (k Keys) fillIfEmpty(name string) {
	switch {
	case k[name] != nil:
	case name == "labels":
		k[name] = map[string]any{}
	default:
		k[name] = []any{}
	}
}

func textAt(table any, key string) string {
	entries, _ := table.(map[string]any)
	text, _ := entries[key].(string)
	return text
}
