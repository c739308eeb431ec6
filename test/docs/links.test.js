import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { join, posix } from 'node:path'
import { root } from '../../scripts/toolchain.js'
import { suite } from '../support/suite.js'
import { pages, read } from './pages.js'

const test = suite('links in the docs')

const withoutBlocks = (markdown) => markdown.replaceAll(/```[^]*?```/g, '')

/** As GitHub makes them. */
const anchorsOf = (markdown) =>
  [...withoutBlocks(markdown).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replaceAll(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  )

/** The relative links and images of a page. */
const linksOf = (page, markdown = read(page)) =>
  [
    ...withoutBlocks(markdown)
      .replaceAll(/`[^`\n]*`/g, '')
      .matchAll(/\]\((?!\w+:)([^)#]*)#?([^)]*)\)/g),
  ].map(([, path, anchor]) => ({
    page,
    file: path ? posix.join(page, '..', path) : page,
    anchor,
  }))

const isBroken = ({ file, anchor }) =>
  !existsSync(join(root, file)) || (anchor !== '' && !anchorsOf(read(file)).includes(anchor))

test('each leads to a file, and to a heading if it names one', () => {
  assert.deepEqual(pages.flatMap((page) => linksOf(page)).filter(isBroken), [])
})

test('a missing file, image or heading is found', () => {
  const markdown = '[a](../README.md#limits) [`b`](gone.md) ![c](gone.svg) [d](../README.md#gone) [e](#gone)'
  assert.deepEqual(linksOf('docs/reference.md', markdown).map(isBroken), [false, true, true, true, true])
})

test('the README leads to every page', () => {
  const linked = new Set(linksOf('README.md').map(({ file }) => file))
  assert.deepEqual(
    pages.filter((page) => page.startsWith('docs/') && !linked.has(page)),
    [],
  )
})

test.run()
