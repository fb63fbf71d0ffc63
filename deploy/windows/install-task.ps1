<#
.SYNOPSIS
Runs `cellvigil watch` from start-up on, whether or not anyone is logged on. Run this as an administrator.
.EXAMPLE
.\install-task.ps1 -Program C:\cellvigil\.venv\Scripts\cellvigil.exe -Images D:\data -Config C:\cellvigil\cellvigil.toml
#>
param(
    [Parameter(Mandatory)] [string] $Program,
    [Parameter(Mandatory)] [string] $Images,
    [Parameter(Mandatory)] [string] $Config,
    [pscredential] $Account = (Get-Credential -Message 'The account that cellvigil runs as')
)
$ErrorActionPreference = 'Stop'

# A backslash before a closing quote would escape it, as in "D:\".
$Program, $Images, $Config = $Program, $Images, $Config |
    ForEach-Object { (Resolve-Path -LiteralPath $_).ProviderPath -replace '\\$', '\.' }
$log = [IO.Path]::ChangeExtension($Config, 'log')
$line = '/d /s /c "set PYTHONUTF8=1&& "{0}" watch "{1}" --config "{2}" >> "{3}" 2>&1"' -f $Program, $Images, $Config, $log

$task = @{
    TaskName = 'cellvigil'
    Action   = New-ScheduledTaskAction -Execute $env:ComSpec -Argument $line
    # The second trigger starts it again after a crash, and is ignored while it runs.
    Trigger  = @(
        New-ScheduledTaskTrigger -AtStartup
        New-ScheduledTaskTrigger -Once -At (Get-Date) -RepetitionInterval (New-TimeSpan -Minutes 1)
    )
    # By default, a task is ended after three days.
    Settings = New-ScheduledTaskSettingsSet -ExecutionTimeLimit ([TimeSpan]::Zero) -MultipleInstances IgnoreNew `
        -AllowStartIfOnBatteries -DontStopIfGoingOnBatteries -StartWhenAvailable
    # Without its password, the account could not reach a network share.
    User     = $Account.UserName
    Password = $Account.GetNetworkCredential().Password
    RunLevel = 'Limited'
}
Register-ScheduledTask @task -Force | Start-ScheduledTask
Write-Output "cellvigil is starting. Its log is $log."
