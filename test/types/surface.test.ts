import { expect, it } from "@effect/vitest"
import { compilerErrors } from "../support/compiler.ts"
import { projectRoot } from "../support/index.ts"

it("an unclassified error does not compile, and a classified one does", { timeout: 180_000 }, () => {
  expect(compilerErrors(`${projectRoot}test/types`)).toBe("")
})
