import { expect, it } from "@effect/vitest"
import { refusal } from "../../../src/internal/transport/errors.ts"

const inequivalent = (kind) => `PRECONDITION_FAILED - inequivalent arg 'durable' for ${kind} 'a' in vhost '/'`

it.each([
  ["a conflicting queue", 406, inequivalent("queue"), /WorkQueue\.external/],
  ["a conflicting exchange", 406, inequivalent("exchange"), /^(?!.*WorkQueue).*declare: false/],
  ["a missing queue", 404, "NOT_FOUND - no queue 'a' in vhost '/'", /have it declared first$/],
  ["a queue that is down", 404, "NOT_FOUND - home node 'b' of durable queue 'a' is down", /is down$/]
])("the error for %s gives only advice that applies", (_, code, text, advice) =>
  expect(refusal(code, text).message).toMatch(advice)
)
