# Run from this folder: tallystick proxy --name files
servers:
  files:
    command: [npx, -y, "@modelcontextprotocol/server-filesystem@2026.8.31", notes]
    only: [read_text_file, list_directory, list_allowed_directories, write_file, move_file]
    tools:
      "read_*": {effect: read}
      "list_*": {effect: read}
      get_file_info: {effect: read}
      write_file:
        resource: path
        settles_within: 1s
        not_applied: result.text.startsWith("ENOENT")
        preview:
          call: read_text_file
          args: {path: args.path}
          absent: result.is_error && result.text.startsWith("ENOENT")
          summary: '(result.absent ? "Create " : "Replace ") + args.path'
        backup:
          call: read_text_file
          args: {path: args.path}
          absent: result.is_error && result.text.startsWith("ENOENT")
        readback:
          call: read_text_file
          args: {path: args.path}
          absent: result.is_error && result.text.startsWith("ENOENT")
          match: result.text == args.content
        compensate:
          # This server cannot delete a file, and it reads whatever is not UTF-8 as U+FFFD.
          when: '!backup.absent && !backup.text.contains("\uFFFD")'
          call: write_file
          args: {path: args.path, content: backup.text}
      move_file:
        not_applied: result.text.startsWith("ENOENT") || result.text.startsWith("Destination already exists")
        backup:
          call: get_file_info
          args: {path: args.destination}
          absent: result.is_error && result.text.startsWith("ENOENT")
        readback:
          call: get_file_info
          args: {path: args.destination}
          absent: result.is_error && result.text.startsWith("ENOENT")
          match: backup.absent && !result.absent
        compensate:
          call: move_file
          args: {source: args.destination, destination: args.source}

  git:
    command: [uvx, mcp-server-git==2026.10.19]
    only: [git_status, git_log, git_branch, "git_diff*", git_checkout]
    tools:
      git_status: {effect: read}
      git_log: {effect: read}
      git_branch: {effect: read}
      "git_diff*": {effect: read}
      git_checkout:
        backup:
          call: git_status
          args: {repo_path: args.repo_path}
        readback:
          call: git_status
          args: {repo_path: args.repo_path}
          match: result.text.contains("On branch " + args.branch_name + "\n")
        compensate:
          call: git_checkout
          args:
            repo_path: args.repo_path
            branch_name: backup.text.split("On branch ")[1].split("\n")[0]
