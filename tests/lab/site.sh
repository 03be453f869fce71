# shellcheck shell=bash
# The manual as a site.

SITE_PACKAGES=(mdbook=0.5.2 lychee=0.23.0)

# write_site FOLDER: its first page is docs/index.html.
write_site() (
  once site create_environment site "${SITE_PACKAGES[@]}"
  cd "$REPO" || exit
  "$TOOLS/site/bin/mdbook" build --dest-dir "$1/docs"
  # Pages link to examples and to source files.
  grep -rhoP '\]\((\.\./)+\K[^)#]+' docs | sort -u | while read -r path; do
    [[ ! -e $path ]] || cp --recursive --parents "$path" "$1"
  done
)

check_links() (
  local site=$CLIQUET_CACHE/site-$$
  trap 'rm -rf "$site"' EXIT
  write_site "$site"
  "$TOOLS/site/bin/lychee" --offline --include-fragments --no-progress --root-dir "$site/docs" \
    --exclude-path 404.html "$site/docs" "$REPO/README.md" "$REPO/CHANGELOG.md"
)
